"""A front end and its normalisation, to and from the entry that our .tflite files carry."""

from pydantic import ValidationError

from firmware_export.metadata import NO_CEILING, InputDescription, MelTables, MicroTables
from lowasc.errors import InputError
from lowasc.features import tables
from lowasc.features.front_end import FrontEnd
from lowasc.features.micro import micro_tables
from lowasc.features.normalisation import Normalisation
from lowasc.options import describe_faults


def describe_input(front_end: FrontEnd, normalisation: Normalisation) -> InputDescription:
    """The description has tables, which C computes from, for mono log-mel, MFCC and micro features."""
    settings = front_end.model_dump(mode="json")
    return InputDescription(settings, normalisation.mean, normalisation.deviation, _tables(front_end))


def restore_input(description: InputDescription, *, source: object = "the model") -> tuple[FrontEnd, Normalisation]:
    """The inverse of `describe_input`. `source` names the model in messages."""
    try:
        front_end = FrontEnd.model_validate(description.settings)
    except ValidationError as error:
        raise InputError(f"{source}: its front end is not valid: {describe_faults(error)}") from None
    if description.mean.shape != front_end.shape[:2] or not (description.deviation > 0).all():
        raise InputError(f"{source}: its normalisation does not fit its front end; export it again")
    return front_end, Normalisation(description.mean, description.deviation)


def _tables(front_end: FrontEnd) -> MelTables | MicroTables | None:
    if front_end.kind not in ("logmel", "mfcc", "micro") or front_end.channels != ("mono",):
        return None
    if front_end.top_db is not None or front_end.log_reference == "peak":  # a stream cannot know its clip's peak
        return None
    if front_end.kind == "micro":
        return micro_tables(front_end)
    return MelTables(
        sample_rate=front_end.sample_rate,
        clip_samples=front_end.clip_samples,
        frames=front_end.analysis_frames,
        hop=front_end.hop,
        lead=tables.window_lead(front_end),
        fft_size=front_end.fft_size,
        window=tables.window(front_end),
        filters=tables.mel_filters(front_end),
        power=2 if front_end.power == 2 else 1,
        log_offset=front_end.log_offset,
        log_guard=front_end.log_guard,
        log_scale=front_end.log_scale,
        log_shift=front_end.shift,
        log_ceiling=NO_CEILING if front_end.ceiling is None else front_end.ceiling,
        preemphasis=front_end.preemphasis,
        fill=front_end.pad,
        cut=front_end.cut,
        dct=tables.dct_matrix(front_end) if front_end.kind == "mfcc" else None,
        deltas=tuple(tables.delta_filters(front_end)),
        delta_edges=front_end.delta_edges,
        delta_axis=front_end.delta_axis,
    )
