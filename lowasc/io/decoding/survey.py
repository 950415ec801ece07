"""One pass over a compressed file, for its true length and a mark every second or so at which decoding can start.

Headers give no length that can be trusted: piped files have none, and joined files have that of their first part.
"""

import re
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import av
from av.container import InputContainer

from lowasc.io.decoding.wav_header import UnusableAudioError

BLOCK_FRAMES = 2**16

# Playlists and the like are left out, since they make FFmpeg open other files and addresses.
_CONTAINERS = "mp3,ogg,mov,aac,matroska,asf,amr,flac,wav,w64,aiff,caf,au,ac3,eac3,wv,ape,avi,mpegts"
_EDGE_PACKETS = 6  # codecs trim their delay and padding from these, so only decoding tells their length
_LOSABLE_BYTES = 2048  # a frame or two, as where a stream was cut or joined
_TAGS = (b"ID3", b"TAG", b"APETAGEX", b"LYRICS")
_ID3_HEADER = re.compile(rb"ID3[\2-\4]\0.([\0-\x7f]{4})", re.DOTALL)
_GAP_SECONDS = 0.25
_LARGEST_OGG_PAGE = 65_307
# The count of frames in the header that encoders put before an MP3 file's first frame
_MP3_FRAMES = re.compile(rb"(?:(?:Xing|Info)\0\0\0[\x01\x03\x05\x07\x09\x0b\x0d\x0f]|VBRI.{10})(.{4})", re.DOTALL)


class Mark(NamedTuple):
    """The first packet of a block: its first frame's place in the audio, its number, and what tells it after a seek."""

    frame: int
    number: int
    pts: int | None
    position: int | None


class PacketIndex(NamedTuple):
    rate: int
    channels: int
    frames: int
    marks: list[Mark]
    seekable: bool
    recorded_rate: int


def open_stream(path: str, *, to_the_end: bool) -> tuple[InputContainer, av.AudioStream]:
    """`to_the_end` passes over the size that a WAV header gives."""
    options = {"format_whitelist": _CONTAINERS, "protocol_whitelist": "file"}
    options |= {"ignore_length": "1"} if to_the_end else {}
    try:
        try:
            container = av.open(f"file:{path}", container_options=options)
        except UnicodeDecodeError:  # the releases of PyAV for Python 3.11 are strict about tags
            container = av.open(f"file:{path}", container_options=options, metadata_errors="ignore")  # type: ignore[call-overload]
    except av.FFmpegError:
        with Path(path).open("rb") as file:
            start = file.read(8)
        if start.endswith(b"ftyp"):
            raise UnusableAudioError("is truncated or was never finished: it lacks its index") from None
        if start.startswith((b"OggS", b"ID3", b"fLaC", b"RIFF", b"caff", b"FORM")):
            raise UnusableAudioError("is truncated or damaged: no audio can be found after its header") from None
        raise UnusableAudioError("cannot be decoded: it is in no audio format that lowasc knows") from None
    stream = container.streams.best("audio")
    if not isinstance(stream, av.AudioStream) or stream.codec_context is None:
        container.close()
        raise UnusableAudioError("holds no audio track that can be decoded")
    return container, stream


def audio_packets(container: InputContainer, stream: av.AudioStream) -> Iterator[av.Packet]:
    """The packets, without the tags between joined MP3 files, in whose pictures FFmpeg finds false frames."""
    if container.format.name != "mp3":
        yield from container.demux(stream)
        return
    tag_end, junk = 0, None
    for packet in container.demux(stream):
        if packet.size and (position := packet.pos or 0) < tag_end:
            continue
        if packet.size and junk:
            raise _damage(junk)
        if packet.size and memoryview(packet)[0] != 0xFF:
            if tag := _ID3_HEADER.search(content := bytes(packet)):
                tag_end = position + tag.end() + sum(byte << 7 * place for place, byte in enumerate(tag[1][::-1]))
                continue
            if packet.size > 2 * _LOSABLE_BYTES and not content.lstrip(b"\0").startswith(_TAGS):
                junk = packet  # harmless if no audio follows
                continue
        yield packet


def decode(packet: av.Packet) -> list[av.AudioFrame] | None:
    """The packet's frames, or None if it holds only tags or a broken frame."""
    try:
        return packet.decode()
    except av.FFmpegError:
        if packet.size <= _LOSABLE_BYTES or bytes(packet).lstrip(b"\0").startswith(_TAGS):
            return None
    raise _damage(packet)


def _damage(packet: av.Packet) -> UnusableAudioError:
    return UnusableAudioError(f"is damaged: {packet.size:,} bytes near byte {packet.pos or 0:,} cannot be decoded")


@contextmanager
def ffmpeg_faults() -> Iterator[None]:
    try:
        yield
    except av.error.PatchWelcomeError:
        raise UnusableAudioError("joins streams of different formats; split it, or convert it to one") from None
    except av.FFmpegError as error:
        raise UnusableAudioError(f"is damaged ({error.strerror})") from None


def survey(path: str, *, to_the_end: bool) -> PacketIndex:
    for decode_all in (False, True):
        container, stream = open_stream(path, to_the_end=to_the_end)
        with container, ffmpeg_faults():
            # In these, each packet states its length, and adding those up takes a fifteenth of the time of decoding.
            counted = container.format.name in ("mp3", "ogg") and not decode_all
            if found := _walk(path, container, stream, counted=counted):
                return found
    raise AssertionError("a survey that decodes everything is never given up")


def _walk(path: str, container: InputContainer, stream: av.AudioStream, *, counted: bool) -> PacketIndex | None:
    """None if the file proves to be a chain of streams, whose packets cannot be `counted`."""
    rate, channels, tick = stream.codec_context.sample_rate, stream.codec_context.channels, float(stream.time_base or 0)
    if not rate or not channels:
        raise UnusableAudioError("cannot be decoded: it holds no whole frame of audio")
    is_ogg, gap, frames_a_tick = container.format.name == "ogg", _GAP_SECONDS / tick, rate * tick
    marks: list[Mark] = []
    tail: deque[av.Packet] = deque(maxlen=_EDGE_PACKETS)
    frames, next_mark, end, number, seekable = 0.0, 0.0, None, 0, True

    def decoded_frames(packet: av.Packet) -> float:
        if (decoded := decode(packet)) is None:
            return (packet.duration or 0) * frames_a_tick
        return sum(frame.samples * rate / frame.sample_rate for frame in decoded)

    for number, packet in enumerate(audio_packets(container, stream)):
        pts, duration = packet.pts, packet.duration or 0
        if frames >= next_mark:
            marks.append(Mark(round(frames), number, pts, packet.pos))
            next_mark = frames + BLOCK_FRAMES
        if pts is not None:
            if end is not None and abs(pts - end) > gap:
                if pts < end and counted:
                    return None
                if pts > end and is_ogg and seekable:
                    raise UnusableAudioError(
                        f"is damaged: the audio from {end * tick:.1f} to {pts * tick:.1f} s is lost"
                    )
                seekable = seekable and pts > end
            end = pts + duration
        if not counted or number < _EDGE_PACKETS:
            frames += decoded_frames(packet)
        elif packet.size:
            frames += duration * frames_a_tick
            tail.append(packet)
    for place, packet in enumerate(tail):
        correction = decoded_frames(packet) - (packet.duration or 0) * frames_a_tick
        frames += correction if place or number <= 2 * _EDGE_PACKETS else 0  # the first only primes the decoder
    _check_end(path, container, stream, marks, packets=number, last_second=(end or 0) * tick)
    marks[1:] = [mark for mark in marks[1:] if mark.frame < frames - BLOCK_FRAMES / 2]
    return PacketIndex(rate, channels, round(frames), marks, seekable, _recorded_rate(stream) or rate)


def _check_end(
    path: str, container: InputContainer, stream: av.AudioStream, marks: list[Mark], *, packets: int, last_second: float
) -> None:
    """Refuse a file that ends early, in the formats that show it."""
    kind, declared = container.format.name.partition(",")[0], 0.0
    if kind == "ogg" and not _ends_with_whole_page(_bytes_before(path, Path(path).stat().st_size, _LARGEST_OGG_PAGE)):
        raise UnusableAudioError("is truncated: its last Ogg page is cut short")
    if kind == "mp3" and marks and (header := _MP3_FRAMES.search(_bytes_before(path, marks[0].position or 0, 2048))):
        declared = last_second * (int.from_bytes(header[1]) - 2) / max(packets, 1) + _GAP_SECONDS
    elif kind in ("mov", "flac", "aiff") and stream.duration and stream.time_base:
        declared = float(stream.duration * stream.time_base)
    elif kind == "caf" and stream.codec_context.name.startswith("pcm"):
        declared = stream.frames / stream.codec_context.sample_rate
    elif kind == "matroska" and len(container.streams) == 1:
        declared = (container.duration or 0) / av.time_base
    if last_second < declared - _GAP_SECONDS:
        raise UnusableAudioError(f"is truncated: it holds {last_second:.1f} s of about {declared:.0f} s")


def _bytes_before(path: str, end: int, count: int) -> bytes:
    with Path(path).open("rb") as file:
        return file.read(end - file.seek(max(end - count, 0)))


def _ends_with_whole_page(tail: bytes) -> bool:
    """An Ogg page has 27 bytes of header, the last of which counts the one-byte segment sizes that follow."""
    if (page := tail.rfind(b"OggS\0")) < 0:
        return True  # a long tag follows the audio
    if page + 27 > len(tail):
        return False
    body = page + 27 + tail[page + 26]
    return body + sum(tail[page + 27 : body]) <= len(tail)


def _recorded_rate(stream: av.AudioStream) -> int:
    """Opus always decodes at 48 kHz, and its header tells the rate that it was made from."""
    header = stream.codec_context.extradata or b""
    return min(int.from_bytes(header[12:16], "little"), 48_000) if header.startswith(b"OpusHead") else 0
