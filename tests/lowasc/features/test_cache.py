import errno
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile

from lowasc.errors import InputError
from lowasc.features import FrontEnd, Normalisation, cache, cache_space, extract, front_end_named, iterate_features
from lowasc.io.workers import worker_count
from tests.lowasc.features.signals import mixture, write_clips

FRONT_END = front_end_named("board", clip_seconds=0.25)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("LOWASC_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "_SEGMENT_BYTES", 10_000)  # four clips
    return tmp_path / "cache"


@pytest.fixture
def paths(tmp_path):
    return write_clips(tmp_path, 10)


@pytest.fixture
def decoded(monkeypatch):
    """The files that are decoded from now on."""
    read, seen = FrontEnd.read, []
    monkeypatch.setattr(FrontEnd, "read", lambda self, path, **part: seen.append(path) or read(self, path, **part))
    return seen


def directly(paths):
    return np.stack([FRONT_END.compute(soundfile.read(path)[0]) for path in paths])


def test_a_feature_set_indexes_like_an_array(paths):
    features, expected = extract(FRONT_END, paths), directly(paths)
    assert len(features) == 10 and features.shape == expected.shape
    for indices in (3, -1, slice(2, 9, 3), [9, 0, 0], np.arange(10) % 2 == 0, []):
        np.testing.assert_array_equal(features[indices], expected[indices])
    np.testing.assert_array_equal(features.subset([7, 2, 5]).subset([2, 0])[:], expected[[5, 7]])
    assert len(extract(FRONT_END, [])) == 0


def test_folds_and_subsets_share_their_features(paths, decoded, monkeypatch):
    extract(FRONT_END, paths[:6])
    monkeypatch.chdir(paths[0].parent)
    features = extract(FRONT_END, [path.name for path in paths[::-1] * 2])
    assert len(decoded) == 10
    np.testing.assert_array_equal(features[:], directly(paths[::-1] * 2))


def test_changed_audio_is_noticed_even_with_its_old_size_and_date(paths, decoded):
    earlier, status = extract(FRONT_END, paths), paths[4].stat()
    before = earlier[4]
    soundfile.write(paths[4], mixture(4000, seed=99), 16000)
    os.utime(paths[4], ns=(status.st_atime_ns, status.st_mtime_ns))
    np.testing.assert_array_equal(extract(FRONT_END, paths)[:], directly(paths))
    assert len(decoded) == 11
    np.testing.assert_array_equal(earlier[4], before)


def test_changed_settings_and_excerpts_are_noticed(paths):
    whole = extract(FRONT_END, paths[:1])[0]
    assert not np.allclose(extract(front_end_named("board:window=hann", clip_seconds=0.25), paths[:1])[0], whole)
    excerpt = extract(FRONT_END, [SimpleNamespace(path=paths[0], onset=0.1, offset=0.2)])[0]
    np.testing.assert_array_equal(excerpt, FRONT_END.compute(soundfile.read(paths[0])[0][1600:3200]))


def test_outdated_and_damaged_segments_are_replaced(paths, folder):
    extract(FRONT_END, paths)
    write_clips(paths[0].parent, 10, samples=3000)
    extract(FRONT_END, paths)
    segments = list(folder.rglob("*.segment"))
    assert len(segments) == 3
    os.truncate(segments[0], segments[0].stat().st_size // 2)
    np.testing.assert_array_equal(extract(FRONT_END, paths)[:], directly(paths))
    assert not segments[0].exists()


def test_concurrent_runs_compute_each_clip_once(paths, decoded):
    with ThreadPoolExecutor(3) as runs:
        results = list(runs.map(lambda _: extract(FRONT_END, paths, workers=1)[:], range(3)))
    np.testing.assert_array_equal(results, [directly(paths)] * 3)
    assert len(decoded) == 10


KILLED_RUN = """
import os, sys
from lowasc.features import cache, extraction, extract, front_end_named
cache._SEGMENT_BYTES, extraction._TASK_CLIPS, syncs = 10_000, 1, []
os.fsync = lambda file: os.kill(os.getpid(), 9) if syncs else syncs.append(file)
extract(front_end_named("board", clip_seconds=0.25), sys.argv[1:], workers=2)
"""


def test_a_killed_run_keeps_its_finished_segments_and_leaves_no_worker(paths, folder, decoded):
    # The output's pipe closes only once every worker has ended.
    run = subprocess.run([sys.executable, "-c", KILLED_RUN, *paths], capture_output=True, timeout=120)
    assert run.returncode == -9 and list(folder.rglob("*.partial"))
    np.testing.assert_array_equal(extract(FRONT_END, paths)[:], directly(paths))
    assert len(decoded) == 6 and not list(folder.rglob("*.partial"))


def test_a_full_disk_is_named_and_harms_nothing(paths, folder, monkeypatch):
    def fail(file):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=30_000, total=200_000))
        with pytest.raises(InputError, match=r"to spare.*LOWASC_CACHE"):
            extract(FRONT_END, paths)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fail)
        with pytest.raises(InputError, match="No space left"):
            extract(FRONT_END, paths)
    assert not list(folder.rglob("*.partial"))
    np.testing.assert_array_equal(extract(FRONT_END, paths)[:], directly(paths))


def stored_bytes(folder):
    return sum(path.stat().st_size for path in folder.rglob("*.segment"))


def test_the_least_recently_used_features_make_room(paths, folder, decoded, monkeypatch):
    monkeypatch.setenv("LOWASC_CACHE_GB", "5e-5")  # two front ends' features
    first, second, third = (FRONT_END.changed(low_hz=hz) for hz in (0, 10, 20))
    extract(first, paths), extract(second, paths)
    for path in folder.rglob("*.segment"):
        os.utime(path, (0, 0))
    for front_end in (first, third, first):
        extract(front_end, paths)
    assert len(decoded) == 30 and stored_bytes(folder) <= 50_000


def test_features_in_use_are_never_deleted(paths, folder, monkeypatch):
    monkeypatch.setenv("LOWASC_CACHE_GB", "3e-5")
    in_use = extract(FRONT_END, paths)
    with pytest.raises(InputError, match="in use, and LOWASC_CACHE_GB allows"):
        extract(FRONT_END.changed(low_hz=10), paths)
    assert len(list(folder.rglob("*.segment"))) == 3
    np.testing.assert_array_equal(in_use[:], directly(paths))
    del in_use
    assert len(extract(FRONT_END.changed(low_hz=10), paths)) == 10 and stored_bytes(folder) <= 30_000


def test_only_a_limit_that_the_user_set_refuses_a_large_job(paths, folder, monkeypatch):
    monkeypatch.setattr(cache_space, "DEFAULT_LIMIT_GB", 1e-5)
    assert len(extract(FRONT_END, paths)) == 10
    for limit, message in (("1e-5", "LOWASC_CACHE_GB allows"), ("lots", "positive number")):
        monkeypatch.setenv("LOWASC_CACHE_GB", limit)
        with pytest.raises(InputError, match=message):
            extract(FRONT_END.changed(low_hz=10), paths)
    assert len(list(folder.rglob("*.segment"))) == 3  # deleting would not have helped


@pytest.mark.parametrize(("repeats", "workers"), [(1, 1), (1, 2), (40, 2)])
def test_features_stream_in_order_and_name_a_broken_clip(paths, folder, repeats, workers):
    batches = list(iterate_features(FRONT_END, paths * repeats, batch=7, workers=workers))
    assert {len(batch) for batch in batches[:-1]} == {7} and not folder.exists()
    np.testing.assert_array_equal(np.concatenate(batches), np.concatenate([directly(paths)] * repeats))
    paths[8].write_text("broken")
    with pytest.raises(InputError, match=r"8\.wav: cannot be decoded"):
        list(iterate_features(FRONT_END, paths * repeats, workers=workers))


def test_the_worker_limit(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert (worker_count(), worker_count(3)) == (1, 3)


def test_normalisation_has_the_sample_deviation_of_all_frames(paths):
    features = extract(FRONT_END, paths)
    normalisation, values = Normalisation.fit(features), features[:].astype(np.float64)
    np.testing.assert_allclose(normalisation.mean, values.mean(axis=(0, 3)), rtol=1e-6)
    np.testing.assert_allclose(normalisation.deviation, values.std(axis=(0, 3), ddof=1), rtol=1e-6)
    np.testing.assert_allclose(normalisation.apply(features[:]).std(axis=(0, 3), ddof=1), 1, rtol=1e-5)


@pytest.mark.parametrize("name", ["logmel", "mfcc", "all", "lpcc"])
def test_constant_bands_are_not_magnified(name):
    silence = front_end_named(name, clip_seconds=1).compute(np.zeros(1))[np.newaxis]
    normalisation = Normalisation.fit(silence)
    assert (normalisation.deviation == 1).all() and abs(normalisation.apply(silence)).max() < 1e-3
