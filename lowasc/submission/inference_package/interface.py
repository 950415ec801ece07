"""The four functions that the organisers' scripts call. Each module of a package binds them to its own models."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from firmware_export.graph import read_graph
from firmware_export.metadata import ENTRY_NAME, Metadata
from lowasc.combine import PROBABILITY_FLOOR
from lowasc.data.scenes import SCENES
from lowasc.errors import InputError
from lowasc.features import restore_input
from lowasc.matching import match_classes
from lowasc.submission.forms import GENERAL_MODEL
from lowasc.submission.inference_package.network import FileNetwork


class DeviceModel(nn.Module):
    """From what `features` gives to the logits of the scenes, in their usual order."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        graph = read_graph(path)
        self.network = FileNetwork(graph)
        self._metadata = Metadata.from_bytes(graph.metadata[ENTRY_NAME], source=path)
        self._front_end, self._normalisation = restore_input(self._metadata.inputs[0], source=path)
        self._order = match_classes(SCENES, self._metadata.classes)

    def features(self, path: str | Path) -> Tensor:
        features = np.moveaxis(self._normalisation.apply(self._front_end.features_of(str(path))[None]), 1, -1)
        features = features.swapaxes(1, 2) if self._metadata.time_axis == 1 else features
        graph = self.network.graph
        return torch.tensor(features.reshape(graph.tensors[graph.inputs[0]].shape))

    def forward(self, features: Tensor) -> Tensor:
        outputs = self.network(features)[:, self._order]
        return outputs if self._metadata.output == "logits" else (outputs + PROBABILITY_FLOOR).log()


class DeviceModels(nn.Module):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.model = nn.ModuleDict({file.stem: DeviceModel(file) for file in sorted(folder.glob("*.tflite"))})
        if not self.model:
            raise InputError(f"{folder}: is not a folder with a .tflite file for each device")


@dataclass(frozen=True)
class Interface:
    """`folder` holds a .tflite file for each device. A `model_file_path` names another such folder."""

    folder: Path

    def load_model(self, model_file_path: str | None = None) -> DeviceModels:
        return DeviceModels(Path(model_file_path or self.folder)).eval()

    def get_model_for_device(self, model: DeviceModels, device_id: str) -> DeviceModel:
        found = model.model[device_id if device_id in model.model else GENERAL_MODEL]
        assert isinstance(found, DeviceModel)
        return found

    def load_inputs(self, file_paths: Sequence[str], device_ids: Sequence[str], model: DeviceModels) -> list[Tensor]:
        pairs = zip(file_paths, device_ids, strict=True)
        return [self.get_model_for_device(model, device).features(path) for path, device in pairs]

    def predict(
        self,
        file_paths: Sequence[str],
        device_ids: Sequence[str],
        model_file_path: str | None = None,
        use_cuda: bool = False,
    ) -> tuple[list[Tensor], list[str]]:
        """Each file's logits, and the classes. The small models run on the CPU whatever `use_cuda` says."""
        model, logits = self.load_model(model_file_path), []
        with torch.no_grad():
            for path, device in zip(file_paths, device_ids, strict=True):
                own = self.get_model_for_device(model, device)
                logits.append(own(own.features(path))[0])
        return logits, list(SCENES)
