import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from lowasc.data import load_dataset, read_labels, split_dataset
from lowasc.data.background import with_background
from lowasc.data.synthetic import synthesise_scenes
from lowasc.errors import InputError
from lowasc.inference.detecting import Timeline, detect
from lowasc.inference.events import EventRules, read_event_rules, runs
from lowasc.inference.thresholds import LabelledTimeline, count_errors, set_thresholds, thresholds_for
from lowasc.io.audio import read_audio

RATE = 44_100


def timeline(probabilities, period=0.25):
    starts = np.arange(len(probabilities)) * period
    return Timeline("a.wav", ("owl", "fox"), period, np.c_[starts, starts + 1], np.asarray(probabilities))


@given(on=st.lists(st.booleans(), max_size=40), held=st.integers(0, 6))
def test_events_are_those_of_a_listener_that_takes_one_decision_at_a_time(on, held):
    expected, start, wait = [], None, 0
    for number, high in enumerate([*on, False]):
        wait = max(wait - 1, 0)
        if start is None and high and not wait:
            start = number
        elif start is not None and not high:
            expected.append((start, number))
            start, wait = None, held
    assert list(runs(np.array(on, np.float32), 0.5, held)) == expected


def test_smoothing_passes_over_a_blip_and_bridges_a_dip():
    owl = np.array([0, 1, 0, 0, 0, 1, 1, 1, 0, 1, 1, 0, 0, 0])
    [event] = timeline(np.c_[owl, 1 - owl]).events(EventRules(thresholds={"owl": 0.6}, smooth_seconds=0.75))
    assert (event.label, event.onset, event.detected, event.offset, event.peak) == ("owl", 1.5, 2.5, 3.75, 1)


@pytest.mark.parametrize(("hours", "asked"), [(4, 20), (0.25, 4)])
def test_thresholds_give_about_the_asked_rate_on_new_audio(hours, asked):
    def heard(hours, seed):
        odds = np.random.default_rng(seed).laplace(-5, 0.7, (round(hours * 3600 * 4), 2))
        return [LabelledTimeline(timeline(1 / (1 + np.exp(-odds))), [])]

    found = [thresholds_for(heard(hours, seed), EventRules(), false_alarms=asked) for seed in range(5)]
    fresh = heard(20, 99)
    rates = [sum(count_errors(fresh, one.rules, label).false_alarms for label in one.classes) / 20 for one in found]
    assert asked / 2 < np.median(rates) < asked * 2
    assert found[0].extrapolated == (hours < 1)


def test_a_recording_gives_a_list_of_events_and_the_gate_keeps_silence_quiet(public_data, tmp_path):
    crow = read_audio(next((public_data / "esc10" / "audio" / "rooster").glob("1-*")), sample_rate=RATE)[0]
    soundfile.write(tmp_path / "farm.wav", np.pad(crow, 12 * RATE), RATE)
    rules = EventRules(threshold=0.5, gate_db=-60)
    events = detect("esc10", tmp_path / "farm.wav", rules=rules, hop=1, output=tmp_path / "events.tsv")
    assert "rooster" in [event.label for event in events]
    assert all(event.onset < 17 and event.offset > 12 for event in events)
    listed = read_labels(tmp_path / "events.tsv")
    assert [(c.onset, c.offset, c.label) for c in listed] == [(e.onset, e.offset, e.label) for e in events]
    with pytest.raises(InputError, match="'owl'"):
        detect("esc10", tmp_path / "farm.wav", rules=EventRules(thresholds={"owl": 0.5}))


def test_thresholds_silence_the_background_that_they_were_set_on(public_data, tmp_path, capsys):
    clips = load_dataset(public_data / "esc10").clips[::50]
    soundfile.write(tmp_path / "hiss.wav", np.random.default_rng(0).normal(0, 0.1, 12 * RATE), RATE)
    options = {"background": tmp_path / "hiss.wav", "rules": EventRules(decision_seconds=1), "ignore": ["rain"]}
    result = set_thresholds("esc10", clips, output=tmp_path / "rules.json", **options)
    assert read_event_rules(tmp_path / "rules.json") == result.rules
    assert len(result.classes) == 9 and not any(found.false_alarms for found in result.classes.values())
    assert sum(found.missed for found in result.classes.values()) <= 2
    assert "extrapolated" in capsys.readouterr().err
    assert detect("esc10", tmp_path / "hiss.wav", rules=tmp_path / "rules.json") == []


@pytest.mark.parametrize("recordings", [1, 8])
def test_a_background_becomes_a_class_in_every_part(tmp_path, recordings):
    dataset = load_dataset(
        synthesise_scenes(tmp_path / "set", seconds=0.05, classes=2, locations=5, clips_per_location=4)
    )
    (tmp_path / "none").mkdir()
    for number in range(recordings):
        soundfile.write(tmp_path / "none" / f"{number}.wav", np.random.default_rng(number).normal(0, 0.1, 8000), 8000)
    more, split = with_background(dataset, split_dataset(dataset), tmp_path / "none", seconds=0.05)
    groups = [
        {c.group for c in part if c.label == "background"} for part in (split.train, split.validation, split.test)
    ]
    assert "background" in more.classes and all(groups) and sum(map(len, groups)) == len(set().union(*groups))
    with pytest.raises(InputError, match="no clip of the data set"):
        with_background(dataset, split, tmp_path, seconds=0.05)
