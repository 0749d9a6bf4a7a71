"""Video files, through PyAV: reading every frame, reading one again, and writing."""

from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter

from yolosdk.errors import ImageError
from yolosdk.files import replacing
from yolosdk.inference.frames import Frame
from yolosdk.inference.sources import Input

DEFAULT_RATE = Fraction(25)
FORMATS_OF_KNOWN_LENGTH = ("mov", "matroska", "avi")
"""Their header states the duration. Elsewhere FFmpeg guesses it."""
LENGTH_SLACK_SECONDS = 0.5


class Decoder:
    """The main video stream of an open container."""

    def __init__(self, container: InputContainer, origin: Input, *, live: bool = False) -> None:
        stream: Any = container.streams.best("video")
        if stream is None or stream.codec_context is None:
            raise ImageError(f"{origin.name}: holds no video that can be decoded: check that it is the right source")
        # Threads that take a frame each are faster, but hold frames back.
        stream.codec_context.thread_type = "SLICE" if live else "AUTO"
        self.stream, self.rate = stream, _rate(stream)
        self._container, self._origin, self._reformatter = container, origin, VideoReformatter()
        # A live source's last frame is timed after its container has closed.
        self._tick = Fraction(stream.time_base.numerator, stream.time_base.denominator)
        self._is_avi = container.format.name == "avi"
        self._first_stamp: int | None = None
        self._latest = -1, -float(1 / self.rate)
        """The number and time of the last frame given."""
        self._end, self._damaged = 0.0, 0

    def decoded(self) -> Iterator[av.VideoFrame]:
        """Decode all that can be. A recording may begin between key frames, so damage counts only after a frame."""
        started = False
        for packet in self._container.demux():
            if packet.pts is not None and packet.time_base:
                self._end = max(self._end, float((packet.pts + (packet.duration or 0)) * packet.time_base))
            if packet.stream is None or packet.stream.index != self.stream.index:
                continue
            try:
                frames = self.stream.decode(packet)
            except av.InvalidDataError:
                self._damaged += started
                continue
            for frame in frames:
                if not started:
                    self._first_stamp = self._stamp(frame)
                started = True
                yield frame

    def pixels(self, frame: av.VideoFrame) -> np.ndarray:
        stored = self._reformatter.reformat(frame, format="rgb24").to_ndarray()
        return np.ascontiguousarray(np.rot90(stored, round(frame.rotation / 90)))

    def frame(self, decoded: av.VideoFrame, number: int, *, skipped: int = 0) -> Frame:
        origin, time = self._origin, self._time(decoded, number)
        again = partial(_read_again, origin, number, decoded.pts) if origin.kind == "video" else None
        return Frame(origin, self.pixels(decoded), again, number, time, self.rate, skipped)

    def every_frame(self) -> Iterator[Frame]:
        """Give all frames that can be read, and then raise if the recording is not whole."""
        name, count = self._origin.name, 0
        for count, decoded in enumerate(self.decoded(), 1):
            yield self.frame(decoded, count - 1)
        if not count or self._damaged:
            raise ImageError(f"{name}: is damaged, and {count} frames could be read: copy or encode it again")
        # FFmpeg shortens an AVI's duration to fit the file, but leaves its count of frames.
        duration = (self._container.duration or 0) / av.time_base
        stated = float(self.stream.frames * self._tick) if self._is_avi else duration
        known = self._container.format.name.startswith(FORMATS_OF_KNOWN_LENGTH) and count != self.stream.frames
        if known and self._end < stated - LENGTH_SLACK_SECONDS - float(1 / self.rate):
            raise ImageError(f"{name}: is cut short, at {self._end:.1f} of {stated:.1f} seconds: copy it again")

    def _stamp(self, frame: av.VideoFrame) -> int | None:
        # AVI stores no order of display, and FFmpeg's guess is wrong around B-frames.
        return frame.dts if self._is_avi else frame.pts

    def _time(self, frame: av.VideoFrame, number: int) -> float:
        """Follow the time stamps. Where they are absent or run backwards, follow the rate."""
        stamp, (earlier, then) = self._stamp(frame), self._latest
        first = self._first_stamp
        time = then if stamp is None or first is None else float((stamp - first) * self._tick)
        self._latest = number, time if time > then else then + float((number - earlier) / self.rate)
        return self._latest[1]


def read_video(origin: Input) -> Generator[Frame, None, None]:
    with _opened(origin) as container:
        yield from Decoder(container, origin).every_frame()


def count_frames(origin: Input) -> int:
    """Estimate from the header, for a progress bar. 0 if it does not say."""
    with suppress(ImageError), _opened(origin) as container:
        decoder = Decoder(container, origin)
        return decoder.stream.frames or round((container.duration or 0) / av.time_base * decoder.rate)
    return 0


@contextmanager
def _opened(origin: Input) -> Iterator[InputContainer]:
    # FFmpeg gets bytes and no protocol, so a playlist in disguise can open neither addresses nor other files.
    try:
        with (
            Path(origin.target).open("rb") as file,
            av.open(file, "r", options={"protocol_whitelist": "none"}) as opened,
        ):
            yield opened
    except (OSError, av.FFmpegError) as cause:
        raise ImageError(
            f"{origin.name}: cannot be read as a video ({cause.strerror}): check the path, and that the file is whole"
        ) from None


def _rate(stream: Any) -> Fraction:
    rate = stream.guessed_rate or stream.average_rate
    return Fraction(rate.numerator, rate.denominator) if rate and 0 < rate <= 1000 else DEFAULT_RATE


def _read_again(origin: Input, number: int, pts: int | None) -> np.ndarray:
    """Seek where the format has an index. Elsewhere time stamps may repeat or be absent, so count from the start."""
    with _opened(origin) as container:
        decoder = Decoder(container, origin)
        if pts is not None and container.format.name.startswith(("mov", "matroska")):
            container.seek(pts, stream=decoder.stream)
            reached = next((frame for frame in decoder.decoded() if (frame.pts or 0) >= pts), None)
            if reached is not None and reached.pts == pts:
                return decoder.pixels(reached)
    with _opened(origin) as container:
        decoder = Decoder(container, origin)
        for frame in islice(decoder.decoded(), number, None):
            return decoder.pixels(frame)
    raise ImageError(f"{origin.name}: no longer has a frame {number}: run the prediction again")


class VideoWriter:
    """H.264 at the source's rate. Frames keep their times to the nearest tick, so gaps in a live source stay gaps."""

    def __init__(self, container: Any, rate: Fraction, width: int, height: int) -> None:
        codec = next(name for name in ("libx264", "libopenh264", "mpeg4") if name in av.codecs_available)
        self._container, self._rate, self._tick = container, rate, -1
        self._stream = container.add_stream(codec, rate=rate, options={"preset": "veryfast", "crf": "20"})
        encoder = self._stream.codec_context
        encoder.width, encoder.height, encoder.pix_fmt = width + width % 2, height + height % 2, "yuv420p"

    def write(self, pixels: np.ndarray, time: float) -> None:
        # Players need even sides.
        height, width = pixels.shape[:2]
        even = np.pad(pixels, ((0, height % 2), (0, width % 2), (0, 0)), mode="edge")
        frame = av.VideoFrame.from_ndarray(even, format="rgb24")
        self._tick = max(self._tick + 1, round(time * self._rate))
        frame.pts, frame.time_base = self._tick, 1 / self._rate
        self._container.mux(self._stream.encode(frame))

    def flush(self) -> None:
        self._container.mux(self._stream.encode(None))


@contextmanager
def writing_video(path: Path, rate: Fraction, width: int, height: int) -> Iterator[VideoWriter]:
    # FFmpeg could take the start of a relative path for a protocol.
    with replacing(path.absolute()) as temporary, av.open(str(temporary), "w", format="mp4") as container:
        writer = VideoWriter(container, rate, width, height)
        yield writer
        writer.flush()
