"""Front ends in C by themselves, on every core, against Python."""

import re
import subprocess

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from firmware_export.project.front_end_alone import front_end_sources, run_front_end
from firmware_export.run import missing_tools
from firmware_export.targets import CORES
from lowasc.features import FrontEnd, Normalisation, describe_input, front_end_named
from tests.firmware_export.audio.projects import noise
from tests.lowasc.features.signals import trying_pcm


def described(front_end, mean=0.0, deviation=1.0):
    unit = np.ones(front_end.shape[:2], np.float32)
    return describe_input(front_end, Normalisation(mean * unit, deviation * unit))


def in_c(front_end, pcm, machine="host", **options):
    return run_front_end(described(front_end), np.atleast_2d(pcm), machine, checked=True, **options)[0]


@pytest.mark.parametrize("name", ["board", "logmel", "mlperf_kws", "mlperf_sww", "librosa-16k:top_db=none"])
def test_integers_are_as_close_to_python_at_any_level(name):
    front_end = front_end_named(name, clip_seconds=0.2)
    white = np.random.default_rng(0).standard_normal(front_end.clip_samples)
    pcm = np.array([level * white for level in (0, 0.3, 3, 300, 1e6)]).round().clip(-32768, 32767).astype(np.int16)
    found = in_c(front_end, pcm, arithmetic="integer")
    np.testing.assert_allclose(found, list(map(front_end.compute, pcm)), atol=0.003 * max(1, front_end.log_scale))


def test_a_loud_tone_does_not_drown_the_bands_that_hold_only_rounding_noise():
    front_end = front_end_named("board:window=hann,log_offset=1e-12", clip_seconds=0.2)
    pcm = (16000 * np.sin(np.arange(3200) / 7.3)).round().astype(np.int16)
    assert np.mean(abs(in_c(front_end, pcm, arithmetic="integer")[0] - front_end.compute(pcm))) < 0.15


@pytest.mark.parametrize("core", ["cortex-m0", "cortex-m3", "rv32"])
def test_every_core_gives_the_same_integers_and_calls_no_float_library(require_tools, tmp_path, core):
    require_tools(*missing_tools(core))
    front_end, pcm = front_end_named("board:kind=mfcc,deltas=2,preemphasis=0.97", clip_seconds=0.5), trying_pcm()
    description, pcm = described(front_end, -1.0, 0.5), pcm.reshape(6, -1)
    here = run_front_end(description, pcm, arithmetic="integer", scale=0.3)[0]
    np.testing.assert_array_equal(run_front_end(description, pcm, core, scale=0.3, checked=True)[0], here)
    expected = np.rint((front_end.compute(pcm[0]) + 1) / 0.15).clip(-128, 127)
    assert abs(here[0] - expected).max() <= 1 and np.mean(here[0] != expected) < 0.01

    for name, text in front_end_sources(description, core, scale=0.3).items():
        (tmp_path / name).write_text(text)
    command = [f"{CORES[core].toolchain.prefix}gcc", *CORES[core].flags, "-O2", "-S", "-o-", tmp_path / "alone.c"]
    assembly = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "analyse_0" in assembly and not re.search(r"__aeabi_([fd]|u?[il]2[fd])|__\w+[sd]f", assembly)


@st.composite
def front_ends(draw):
    fft_size = draw(st.sampled_from([8, 32, 64, 128, 256, 1024, 60, 202]))
    hop, centred = draw(st.integers(fft_size // 4, 2 * fft_size)), draw(st.booleans())
    return FrontEnd(
        kind=draw(st.sampled_from(["logmel", "mfcc"])),
        sample_rate=8000,
        clip_seconds=draw(st.integers(14 * hop, 20 * hop)) / 8000,
        window_length=draw(st.integers(fft_size // 2, fft_size)),
        fft_size=fft_size,
        hop=hop,
        centred=centred,
        preemphasis=draw(st.sampled_from([0, 0.5, 0.97])),
        power=draw(st.integers(1, 2)),
        bands=5,
        coefficients=3,
        log_offset=draw(st.sampled_from([1e-6, 1e-3])),
        log_guard=draw(st.sampled_from(["add", "floor"])),
        scale=draw(st.sampled_from([1, 0.4])),
        shift=draw(st.sampled_from([0, 3])),
        ceiling=draw(st.sampled_from([None, -1])),
        deltas=draw(st.integers(0, 2)),
        delta_axis=draw(st.sampled_from(["bands", "channels"])),
        delta_edges=draw(st.sampled_from(["repeat", "trim"])),
    )


@settings(max_examples=16)
@given(front_ends(), st.sampled_from(["float", "integer"]), st.sampled_from([1, 7, 9000]), st.sampled_from([0, -7]))
def test_any_front_end_gives_what_python_gives(front_end, arithmetic, piece, gain_db):
    pcm = noise(front_end.clip_samples)
    found = in_c(front_end, pcm, arithmetic=arithmetic, piece=piece, gain_db=gain_db)[0]
    np.testing.assert_allclose(found, front_end.compute(pcm * 10 ** (gain_db / 20) / 32768), atol=0.01)


@pytest.mark.parametrize("arithmetic", ["float", "integer"])
def test_an_endless_stream_gives_the_frames_of_one_long_clip(arithmetic):
    front_end, pcm = front_end_named("board-deltas", clip_seconds=1.5), noise(32000)
    found = in_c(front_end, pcm, arithmetic=arithmetic, endless=True)[0]
    np.testing.assert_allclose(found, front_end.changed(clip_seconds=2).compute(pcm)[..., :75], atol=2e-3)


@pytest.mark.parametrize(
    ("name", "machine"),
    [
        *(("microwakeword", machine) for machine in ("host", *CORES)),
        ("micro-8k:window_length=201,hop=300,pcan=false", "host"),
        ("micro20:window_length=640", "cortex-m4"),
    ],
)
def test_the_micro_front_end_is_exact(require_tools, name, machine):
    require_tools(*missing_tools(machine))
    front_end, pcm = front_end_named(name), trying_pcm()
    front_end = front_end.changed(clip_seconds=len(pcm) / front_end.sample_rate)
    np.testing.assert_array_equal(in_c(front_end, pcm, machine, piece=77)[0], front_end.compute(pcm))


def test_a_gain_before_the_micro_front_end_clips():
    front_end, pcm = front_end_named("micro", clip_seconds=3), trying_pcm()
    found = in_c(front_end, pcm, gain_db=20 * np.log10(4))[0]
    np.testing.assert_array_equal(found, front_end.compute(pcm / 8192))
