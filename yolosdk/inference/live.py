"""Cameras and stream addresses. A live source is read without pause, and only its newest frame is kept."""

import errno
import sys
from collections.abc import Generator, Iterator
from dataclasses import replace
from pathlib import PurePosixPath
from threading import Condition, Thread

import av
from av.container import InputContainer

from yolosdk.data import IMAGE_SUFFIXES
from yolosdk.errors import ImageError, suggest
from yolosdk.inference.frames import Frame
from yolosdk.inference.sources import Input
from yolosdk.inference.video import Decoder

SCHEMES = ("http", "https", "rtmp", "rtmps", "rtp", "rtsp", "rtsps", "srt", "tcp", "udp")
PROTOCOLS = ",".join((*SCHEMES, "crypto", "httpproxy", "tls"))
"""All that a stream may use. `file` is not among them."""
TIMEOUT_SECONDS = 15.0


def read_remote(origin: Input) -> Generator[Frame, None, None]:
    """Read a camera or an address. An address that states its length is a recording, and none of it is skipped."""
    try:
        container = _open_camera(origin) if origin.kind == "camera" else _open_address(origin)
        still = origin.kind == "address" and PurePosixPath(origin.name).suffix.lower() in IMAGE_SUFFIXES
        recorded = container.duration or (_is_http(origin) and (container.size or 0) > 0)
        if origin.kind == "camera" or not (still or recorded):
            yield from _Newest(container, origin).frames()
            return
        with container:
            frames = Decoder(container, origin).every_frame()
            yield from [replace(next(frames), number=None, time=None, rate=None)] if still else frames
        return
    except av.FFmpegError as cause:
        reason = "no answer in time" if isinstance(cause, av.ExitError) else cause.strerror
    # Raised out here, because FFmpeg's error holds the whole address and would stay attached as the context.
    mend = "it is connected and free" if origin.kind == "camera" else "the address and the login are right"
    raise ImageError(f"{origin.name}: cannot be read ({reason}): check that {mend}")


def _is_http(origin: Input) -> bool:
    return origin.name.lower().startswith("http")


def _open_address(origin: Input) -> InputContainer:
    scheme, slashes, rest = origin.target.partition("://")
    if not slashes or not scheme.isalnum():
        raise ImageError(f"{origin.name}: is neither a file nor an address: write an address as rtsp://host/path")
    if scheme.lower() not in SCHEMES:
        raise ImageError(f"{origin.name}: unknown kind of address: {suggest(scheme, SCHEMES)}")
    options = {"protocol_whitelist": PROTOCOLS, "rtsp_flags": "prefer_tcp"}
    return av.open(f"{scheme.lower()}://{rest}", "r", options=options, timeout=TIMEOUT_SECONDS)


def _open_camera(origin: Input) -> InputContainer:
    camera, numbered = origin.target, origin.target.isdigit()
    driver, device, options = {
        "darwin": ("avfoundation", f"{camera}:none", {"framerate": "30"}),
        "win32": ("vfwcap", camera, {}) if numbered else ("dshow", f"video={camera}", {}),
    }.get(sys.platform, ("v4l2", f"/dev/video{camera}" if numbered else camera, {}))
    if driver not in av.formats_available:
        raise ImageError(f"{origin.name}: this build of PyAV lacks {driver}: read the camera yourself, and pass arrays")
    return av.open(device, "r", format=driver, options=options, timeout=TIMEOUT_SECONDS)


class _Newest:
    """A thread that owns the container, and overwrites one slot with each frame that it decodes."""

    def __init__(self, container: InputContainer, origin: Input) -> None:
        self._container, self._origin = container, origin
        self._changed = Condition()
        self._decoder: Decoder
        self._slot: tuple[av.VideoFrame, int] | None = None
        self._failure: Exception | None = None
        self._over = False

    def frames(self) -> Iterator[Frame]:
        thread = Thread(target=self._read, name="yolosdk-live", daemon=True)
        thread.start()
        previous = -1
        try:
            while newest := self._take():
                decoded, number = newest
                yield self._decoder.frame(decoded, number, skipped=number - previous - 1)
                previous = number
        finally:
            self._over = True
            # A stalled source is not waited for: its thread ends at the timeout.
            thread.join(1)
        if self._failure is not None:
            raise self._failure
        if previous < 0:
            raise ImageError(f"{self._origin.name}: ended before its first frame: check that it sends video")

    def _take(self) -> tuple[av.VideoFrame, int] | None:
        with self._changed:
            self._changed.wait_for(lambda: self._slot or self._over)
            newest, self._slot = self._slot, None
            return newest

    def _read(self) -> None:
        try:
            with self._container:
                self._decoder = Decoder(self._container, self._origin, live=True)
                for number, decoded in enumerate(self._decoder.decoded()):
                    with self._changed:
                        if self._over:
                            return
                        self._slot = decoded, number
                        self._changed.notify()
        except Exception as failure:
            # Hanging up is how an HTTP stream ends, but FFmpeg calls it an I/O error.
            if not (_is_http(self._origin) and getattr(failure, "errno", None) == errno.EIO):
                self._failure = failure
        finally:
            with self._changed:
                self._over = True
                self._changed.notify()
