"""`demo`: the whole chain as one small recipe."""

import json
from pathlib import Path
from typing import Any

from lowasc.data import check_audio, load_dataset
from lowasc.data.synthetic import synthesise_scenes
from lowasc.experiments.record import Run, claim_folder
from lowasc.experiments.running import run
from lowasc.io.outputs import output_file
from lowasc.progress import note

_HEARD_SECONDS = 30_000  # of audio over all epochs: under a minute of training on two cores
_MOST_EPOCHS = 40
_FIRST_LINE = "# Written by `lowasc demo`, which replaces it. Copy it to start a recipe of your own."
_RECIPE = """{first_line}
title = {title}
data = {data}
{columns}rules = "dcase2021"

[[systems]]
models = "baseline"
epochs = {epochs}

[[systems]]
models = "gmm"

[[fusions]]
method = "mean"

[[exports]]
systems = "baseline"
precisions = "float16"

[[exports]]
systems = "baseline"
precisions = "int8"
firmware = "cortex-m4"
"""


def demo(
    output: str | Path,
    *,
    data: str | Path | None = None,
    label_column: str | None = None,
    group_column: str | None = None,
    split_column: str | None = None,
) -> Run:
    """Briefly train the baseline and a GMM, fuse them, export the baseline and emulate its firmware.

    Without `data` it works on scenes that it synthesises. `output` becomes a run's folder, for `report`.
    """
    folder = Path(output)
    given = {"label_column": label_column, "group_column": group_column, "split_column": split_column}
    columns: dict[str, Any] = {key: name for key, name in given.items() if name is not None}
    dataset = None if data is None else load_dataset(data, **columns)
    claim_folder(folder)
    if dataset is None:
        scenes = folder / "synthetic-scenes"
        if not scenes.exists():
            note("Synthesising scenes on several devices. They are no recordings, so their scores mean little.")
            # Many short visits: with few locations, validation cannot tell which system has learnt them by heart.
            synthesise_scenes(scenes, locations=20, clips_per_location=2)
        dataset = load_dataset(scenes)
    seconds = sum(check_audio(dataset.clips, note_lengths=False))
    text = _RECIPE.format(
        first_line=_FIRST_LINE,
        title=_toml(f"Demo on {'synthetic scenes' if data is None else Path(data).resolve().name}"),
        data=_toml("synthetic-scenes" if data is None else str(Path(data).absolute())),
        columns="".join(f"{key} = {_toml(name)}\n" for key, name in columns.items()),
        epochs=min(max(round(_HEARD_SECONDS / seconds), 1), _MOST_EPOCHS),
    )
    recipe = folder / "demo.toml"
    with output_file(recipe, ours=lambda path: path.read_bytes().startswith(_FIRST_LINE.encode())) as draft:
        draft.write_text(text, encoding="utf-8")
    return run(recipe, output=folder, workers=1)


def _toml(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
