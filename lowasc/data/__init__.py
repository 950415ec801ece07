"""Labelled audio: lists and folders of clips, their splits, and checks of their audio."""

from lowasc.data.checks import check_audio, typical_seconds
from lowasc.data.clips import Clip, Dataset, Split, segment_name
from lowasc.data.layouts import find_clips, load_dataset, read_labels
from lowasc.data.lists import write_labels
from lowasc.data.split_lists import subset_lists
from lowasc.data.splits import split_dataset
from lowasc.data.understanding import understood

__all__ = [
    "Clip",
    "Dataset",
    "Split",
    "check_audio",
    "find_clips",
    "load_dataset",
    "read_labels",
    "segment_name",
    "split_dataset",
    "subset_lists",
    "typical_seconds",
    "understood",
    "write_labels",
]
