"""Recordings to events with a start and an end."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from itertools import groupby
from pathlib import Path

import numpy as np

from lowasc.data import Clip, find_clips
from lowasc.errors import InputError
from lowasc.inference.events import DECISION_SECONDS, EventRules, read_event_rules, runs, smoothed
from lowasc.inference.predicting import Listener, predict
from lowasc.inference.predictors import Model, open_predictor
from lowasc.io import tables
from lowasc.io.audio import audio_rate, read_audio
from lowasc.io.outputs import check_output_file, output_file

_HEADER = ["filename", "onset", "offset", "event_label", "peak", "detected"]
_FULL_SCALE = 32_768  # the firmware's gate compares 16-bit samples


@dataclass(frozen=True)
class Event:
    """The sound lies between `onset` and `offset`, the seconds that the event's decisions heard.

    `peak` is its highest smoothed probability, and `detected` the second at which a listening device would tell.
    """

    filename: str
    onset: float
    offset: float
    label: str
    peak: float
    detected: float


@dataclass(frozen=True, eq=False, repr=False)
class Timeline:
    """The decisions on one recording: `times` (decisions, 2) in seconds, and `probabilities` (decisions, classes)."""

    filename: str
    classes: tuple[str, ...]
    period: float
    times: np.ndarray
    probabilities: np.ndarray

    def levels(self, rules: EventRules) -> np.ndarray:
        rules.options.check(self.classes, self.period)
        return smoothed(self.probabilities, rules.options.smoothed_decisions(self.period))

    def events(self, rules: EventRules) -> list[Event]:
        held, events = rules.options.held_decisions(self.period), []
        thresholds = rules.options.by_class(self.classes)
        for label, levels, threshold in zip(self.classes, self.levels(rules).T, thresholds, strict=True):
            for start, end in runs(levels, threshold, held):
                (onset, detected), offset = self.times[start].tolist(), float(self.times[end - 1, 1])
                events.append(Event(self.filename, onset, offset, label, float(levels[start:end].max()), detected))
        return sorted(events, key=lambda event: event.onset)


def detect(
    model: "Model | Listener",
    *sources: str | Path | Clip,
    rules: str | Path | float | EventRules = 0.5,
    hop: float | None = None,
    output: str | Path | None = None,
) -> list[Event]:
    """The events in recordings, also written to `output` as a list of stretches that lowasc reads as a data set.

    `rules` is a file from `set_thresholds`, or one threshold for every class. The model decides every `hop` seconds:
    by default as often as when the thresholds were set, or else four times a second.
    """
    inputs, rules = [model, rules, *sources], read_event_rules(rules)
    if output is not None:
        check_output_file(Path(output), ours=_holds_events, inputs=inputs)
    clips = [*(s for s in sources if isinstance(s, Clip)), *find_clips([s for s in sources if not isinstance(s, Clip)])]
    events = [event for timeline in listen(model, clips, rules, hop=hop) for event in timeline.events(rules)]
    if output is not None:
        rows = [[cell if isinstance(cell, str) else f"{cell:.9g}" for cell in astuple(event)] for event in events]
        with output_file(Path(output), ours=_holds_events, inputs=inputs) as draft:
            tables.write_rows(draft, map(tables.quoted, [_HEADER, *rows]))
    return events


def listen(
    model: "Model | Listener", clips: Sequence[Clip], rules: EventRules, *, hop: float | None = None
) -> list[Timeline]:
    """Each clip's decisions, after the level gate. A firmware project decides as often as it was generated to."""
    rate, asked = None, hop or rules.decision_seconds or DECISION_SECONDS
    if not callable(model):
        hop = asked
        with open_predictor(model) as predictor:
            rules.options.check(predictor.classes, hop)
            rate = predictor.front_ends[0].sample_rate
    if rules.gate_db is not None and any(clip.holds_features for clip in clips):
        raise InputError("a level gate needs audio, and these clips are features")
    # Named by their places, since stretches of one recording would be told apart by nothing else.
    table = predict(model, *(replace(clip, name=str(n)) for n, clip in enumerate(clips)), timeline=True, hop=hop)
    windows = [name.split("#t=") for name in table.filenames]
    timelines, row = [], 0
    for place, group in groupby(windows, key=lambda window: int(window[0])):
        clip, times = clips[place], np.array([span.split(",") for _, span in group], np.float64)
        probabilities, row = table.probabilities[row : row + len(times)], row + len(times)
        if rules.gate_db is not None:
            level = int(_FULL_SCALE * 10 ** (rules.gate_db / 20))
            probabilities = probabilities * (_peaks(clip.path, times, rate) > level)[:, np.newaxis]
        timelines.append(Timeline(clip.name.rsplit("#t=", 1)[0], table.classes, asked, times, probabilities))
    # The model may have rounded the hop to its stride. A clip's last window may start early, to end where it does.
    starts = max((timeline.times[:-1, 0] for timeline in timelines), key=len)
    period = float(starts[-1] - starts[0]) / (len(starts) - 1) if len(starts) > 1 else asked
    return [replace(timeline, period=period) for timeline in timelines]


def _peaks(path: Path, times: np.ndarray, rate: int | None) -> np.ndarray:
    """The highest 16-bit sample in each window. Overlapping windows share one reading, of about a minute."""
    rate, peaks = rate or audio_rate(path), []
    for _, rows in groupby(times.tolist(), key=lambda row: row[0] // 60):
        spans = np.array(list(rows))
        sound = abs(read_audio(path, sample_rate=rate, onset=spans[0, 0], offset=spans[-1, 1])[0])
        peaks += [sound[a:b].max(initial=0) for a, b in np.rint((spans - spans[0, 0]) * rate).astype(int)]
    return np.rint(np.array(peaks) * _FULL_SCALE)


def _holds_events(path: Path) -> bool:
    return tables.first_rows(path, 1) == [_HEADER]
