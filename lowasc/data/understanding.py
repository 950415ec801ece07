"""What was understood of a data set, in three lines that its owner can check at a glance."""

from lowasc.data.clips import Dataset, Split
from lowasc.errors import listed


def understood(dataset: Dataset, split: Split) -> str:
    """The classes, where the split came from, and what makes a group."""
    source = f", from {origin}" if (origin := dataset.origins.get("label")) else ""
    sizes = f"{len(split.train):,} training, {len(split.validation):,} validation and {len(split.test):,} test clips"
    return (
        f"Classes: {len(dataset.classes)}{source}: {listed(dataset.classes, limit=15)}\n"
        f"Split: {'; '.join(filter(None, (sizes, split.origin)))}\n"
        f"Groups: {_groups(dataset)}"
    )


def _groups(dataset: Dataset) -> str:
    count, origin = len({clip.group for clip in dataset.clips}), dataset.origins.get("group", "none")
    if origin == "none":
        shared = (clip for clip in dataset.clips if clip.group and clip.group != clip.name.partition("#t=")[0])
        if (example := next(shared, None)) is None:
            return "each file is its own; if files share a speaker, place or recording, name it with --group-column"
        origin = f"the files' names ({example.name} belongs to {example.group})"
    return f"{count:,}, from {origin}; each stays on one side of the split"
