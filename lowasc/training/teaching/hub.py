"""A teacher from huggingface.co or from a folder, through transformers. No code or pickle of the model's is run."""

from collections.abc import Sequence

import numpy as np
import torch

from lowasc.errors import InputError
from lowasc.extras import require_extra
from lowasc.io.quiet import descriptors_muted
from lowasc.models.session import first_words
from lowasc.training.teaching.hearing import HearingTeacher, same_classes
from lowasc.training.teaching.sounds import Sound

_LONGEST = 10.0  # seconds: AST takes no more, and attention's cost grows with the square
_SHORTEST = 0.25  # seconds: a shorter sound is padded, to outlast the model's strides


def hub_teacher(name: str, classes: Sequence[str]) -> HearingTeacher:
    """Its logits if it was tuned on these very classes, and otherwise an embedding."""
    require_extra("teachers", "transformers")
    import transformers

    try:
        with descriptors_muted():  # it lists every weight that goes unused
            config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
            extractor = transformers.AutoFeatureExtractor.from_pretrained(name, trust_remote_code=False)
            labels = tuple(label for _, label in sorted((config.id2label or {}).items()))
            tuned = same_classes(classes, labels)
            loader = transformers.AutoModelForAudioClassification if tuned else transformers.AutoModel
            model = loader.from_pretrained(name, trust_remote_code=False, use_safetensors=True)
        rate = extractor.sampling_rate
    except (OSError, ValueError, KeyError, AttributeError, ImportError) as error:
        raise InputError(
            f"{name}: is no file, and no audio model that transformers opens from safetensors and without the model's "
            f"own code: {first_words(error)}"
        ) from None
    if config.is_encoder_decoder and not tuned:
        model = model.get_encoder()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = model.float().to(device).eval()
    padded_samples = getattr(extractor, "n_samples", None)  # Whisper pads every sound to 30 s

    @torch.inference_mode()
    def hear(sound: Sound) -> np.ndarray:
        waveform = sound.waveform(rate)[0]
        waveform = np.pad(waveform, (0, max(0, round(_SHORTEST * rate) - len(waveform))))
        inputs = extractor(waveform, sampling_rate=rate, return_tensors="pt").to(device)
        result = model(**inputs, output_hidden_states=not tuned)
        if tuned or getattr(result, "pooler_output", None) is not None:
            return (result.logits if tuned else result.pooler_output).cpu().numpy()
        # A speech model's last layer keeps little but the words, so its middle one is taken too.
        states = torch.cat([result.hidden_states[len(result.hidden_states) // 2], result.last_hidden_state], -1)[0]
        heard = len(states) * len(waveform) // (padded_samples or len(waveform))
        return states[: max(1, heard)].cpu().numpy()

    return HearingTeacher(name, hear, labels if tuned else None, _LONGEST)
