"""Every second of a file is heard, or the file is refused with the true cause."""

import io
import os
import struct

import av
import numpy as np
import pytest
import soundfile

from lowasc.data import check_audio, find_clips
from lowasc.errors import InputError
from lowasc.io.audio import audio_seconds, read_audio
from lowasc.io.decoding import compressed

RATE = 16_000
CODECS = {
    "mp3": ("mp3", "libmp3lame"),
    "m4a": ("ipod", "aac"),
    "aac": ("adts", "aac"),
    "opus": ("ogg", "libopus"),
    "webm": ("webm", "libopus"),
    "wma": ("asf", "wmav2"),
    "flac": ("flac", "flac"),
    "wav": ("wav", "pcm_s16le"),
    "aiff": ("aiff", "pcm_s16be"),
    "au": ("au", "pcm_s16be"),
}


class Pipe:
    def __init__(self, stream):
        self.write = stream.write


def tones(seconds, rate=RATE):
    """Second n holds a tone of 300 + 50 n Hz, so what is heard tells where it came from."""
    time = np.arange(round(seconds * rate)) / rate
    return (0.3 * np.sin(2 * np.pi * (300 + 50 * (time // 1)) * time)).astype(np.float32)


def encoded(suffix, seconds, *, rate=RATE, piped=False, layout="mono", **options):
    content = io.BytesIO()
    if suffix == "ogg":
        with soundfile.SoundFile(content, "w", rate, 1 + (layout == "stereo"), format="OGG") as file:
            for second in tones(seconds, rate).reshape(seconds, rate, 1):
                file.write(second.repeat(file.channels, axis=1))
        return content.getvalue()
    container, codec = CODECS[suffix]
    with av.open(Pipe(content) if piped else content, "w", format=container, options=options) as file:
        stream = file.add_stream(codec, rate=rate, layout=layout)
        stream.codec_context.bit_rate = 32_000
        frame = av.AudioFrame.from_ndarray(tones(seconds, rate)[np.newaxis], format="fltp", layout="mono")
        frame.sample_rate, frame.pts = rate, 0
        file.mux(stream.encode(frame) + stream.encode(None))
    return content.getvalue()


def saved(folder, suffix, content):
    (folder / f"a.{suffix}").write_bytes(content)
    return folder / f"a.{suffix}"


def second_heard(path, onset):
    sound = read_audio(path, sample_rate=RATE, onset=onset + 0.3, offset=onset + 0.8)[0]
    return round((abs(np.fft.rfft(sound, RATE)).argmax() - 300) / 50)


def assert_heard(path, seconds):
    assert check_audio(find_clips(path.parent)) == [pytest.approx(len(seconds), abs=0.3)]
    assert [second_heard(path, onset) for onset in range(len(seconds))] == seconds


@pytest.mark.parametrize(
    ("suffix", "piped"),
    [*((suffix, False) for suffix in CODECS), *((s, True) for s in CODECS if s not in ("m4a", "aiff"))],
)
def test_every_format_is_found_in_a_folder_and_heard_whole(tmp_path, suffix, piped):
    assert_heard(saved(tmp_path, suffix, encoded(suffix, 6, piped=piped)), list(range(6)))


def test_the_content_decides_and_not_the_name(tmp_path):
    assert_heard(saved(tmp_path, "wav", encoded("m4a", 2)), [0, 1])


@pytest.mark.parametrize(
    ("suffix", "second"),
    [*((s, {}) for s in ("mp3", "ogg", "opus", "aac")), ("mp3", {"rate": 44_100}), ("mp3", {"layout": "stereo"})],
)
def test_streams_in_a_row_are_all_heard(tmp_path, suffix, second):
    path = saved(tmp_path, suffix, encoded(suffix, 5) + encoded(suffix, 6, **second))
    assert_heard(path, [*range(5), *range(6)])
    assert second_heard(path, 1) == 1


def test_a_large_tag_between_two_streams_is_passed_over(tmp_path):
    picture = np.random.default_rng(0).integers(0, 256, 2**14, np.uint8).tobytes()
    content = encoded("mp3", 3) + b"ID3\3\0\0\0\1\0\0" + picture + encoded("mp3", 3)
    assert_heard(saved(tmp_path, "mp3", content + b"TAG".ljust(128)), [0, 1, 2, 0, 1, 2])


@pytest.mark.parametrize(
    ("suffix", "second", "cause"),
    [("wav", {}, "several WAV"), ("flac", {}, "several FLAC"), ("ogg", {"layout": "stereo"}, "different formats")],
)
def test_joins_that_cannot_be_heard_are_named(tmp_path, suffix, second, cause):
    with pytest.raises(InputError, match=cause):
        check_audio(find_clips(saved(tmp_path, suffix, encoded(suffix, 2) + encoded(suffix, 2, **second))))


@pytest.mark.parametrize("suffix", ["mp3", "ogg", "opus", "m4a", "webm", "aac"])
def test_excerpts_in_any_order_equal_the_whole_and_cost_little(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr("lowasc.io.decoding.survey.BLOCK_FRAMES", 2**14)
    rate = 48_000 if suffix in ("opus", "webm") else RATE
    path, packets, decode = saved(tmp_path, suffix, encoded(suffix, 30, rate=rate)), [], compressed.decode
    monkeypatch.setattr(compressed, "decode", lambda packet: (packets.append(0), decode(packet))[1])
    whole = read_audio(path, sample_rate=rate)
    once = len(packets)
    for onsets, allowed in ((np.arange(0, 29, 0.25), 1.1), ([27, 3, 20, 0, 25, 14], 0.7)):
        packets.clear()
        for onset in onsets:
            part = read_audio(path, sample_rate=rate, onset=onset, offset=onset + 1)
            # AAC fills some bands with noise, which differs after a seek.
            np.testing.assert_allclose(part, whole[:, int(onset * rate) :][:, :rate], atol=0.02)
        assert len(packets) <= allowed * once


@pytest.mark.parametrize("declared", [0, 8000, 64_044, 64_036, 0x7FFFFFFF, 0xFFFFFFFF])
@pytest.mark.parametrize("subtype", ["PCM_16", "FLOAT", "ULAW"])
def test_a_wrong_size_in_a_wav_header_loses_nothing(tmp_path, declared, subtype):
    path, seconds = tmp_path / "a.wav", {"PCM_16": 2, "FLOAT": 1, "ULAW": 4}[subtype]
    soundfile.write(path, tones(seconds), RATE, subtype)
    content = path.read_bytes()
    place = content.index(b"data") + 4
    path.write_bytes(content[:place] + struct.pack("<I", declared) + content[place + 4 :])
    assert_heard(path, list(range(seconds)))
    assert audio_seconds(path) == seconds


@pytest.mark.parametrize("tail", [b"LIST\4\0\0\0INFO", b"guan" + struct.pack("<I", 900) + b"x" * 900, bytes(400)])
def test_what_follows_the_audio_is_not_heard(tmp_path, tail):
    assert audio_seconds(saved(tmp_path, "wav", encoded("wav", 1) + tail)) == 1


@pytest.mark.parametrize("subtype", ["GSM610", "IMA_ADPCM", "MS_ADPCM", "ALAW"])
def test_codecs_inside_wav_are_heard(tmp_path, subtype):
    soundfile.write(tmp_path / "a.wav", tones(2), RATE, subtype)
    assert_heard(tmp_path / "a.wav", [0, 1])


@pytest.mark.parametrize(
    "kind", ["RF64", "W64", "AIFF", "AU", "CAF", "wav", "mp3", "ogg", "opus", "m4a", "webm", "flac"]
)
def test_a_file_cut_short_is_called_truncated(tmp_path, kind):
    path = tmp_path / f"a.{kind.lower()}"
    soundfile.write(path, tones(6), RATE, format=kind) if kind.isupper() else path.write_bytes(encoded(kind, 6))
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    for use in (lambda: check_audio(find_clips(path)), lambda: read_audio(path, sample_rate=RATE)):
        with pytest.raises(InputError, match="is truncated"):
            use()


@pytest.mark.parametrize("suffix", ["mp3", "opus", "m4a", "flac"])
def test_damage_in_the_middle_is_named(tmp_path, suffix):
    content = bytearray(encoded(suffix, 12))
    third = len(content) // 3
    content[third : 2 * third] = bytes(third)
    with pytest.raises(InputError, match="damaged"):
        read_audio(saved(tmp_path, suffix, content), sample_rate=RATE)


def test_a_playlist_is_not_followed(tmp_path):
    saved(tmp_path, "wav", encoded("wav", 1))
    with pytest.raises(InputError, match="no audio format"):
        audio_seconds(saved(tmp_path, "mp3", b"ffconcat version 1.0\nfile a.wav\n"))


def test_tags_and_names_in_another_encoding_do_no_harm(tmp_path):
    path = tmp_path / os.fsdecode(b"caf\xe9: 1%d.opus")
    path.write_bytes(encoded("webm", 2).replace(b"Lavf", b"\xe9\xff\xfe!"))
    assert_heard(path, [0, 1])
