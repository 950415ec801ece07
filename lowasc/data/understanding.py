"""What was understood of a data set, in three lines that its owner can check at a glance."""

from lowasc.data.clips import Dataset, Split
from lowasc.errors import listed


def understood(dataset: Dataset, split: Split) -> str:
    """The classes, where the split came from, and what makes a group."""
    sizes = f"{len(split.train):,} training, {len(split.validation):,} validation and {len(split.test):,} test clips"
    groups = len({clip.group for clip in dataset.clips})
    return f"Classes: {listed(dataset.classes, limit=12)}\nSplit: {sizes}\nGroups: {groups:,}"
