"""The authors' published weights of the built-in models: fetched once into the user's cache, and checked."""

import hashlib
import os
import shutil
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from yolosdk.errors import OutputError, WeightsError, suggest
from yolosdk.files import MIB, replacing

CACHE_VARIABLE, MIRROR_VARIABLE = "YOLOSDK_CACHE", "YOLOSDK_MIRROR"
MAX_BYTES = 512 * MIB
"""The most that is fetched or unpacked where the exact length is not known."""

COCO_NAMES = (
    "person", "bicycle", "car", "motorcycle", "airplane", "bus", "train", "truck", "boat", "traffic light",
    "fire hydrant", "stop sign", "parking meter", "bench", "bird", "cat", "dog", "horse", "sheep", "cow", "elephant",
    "bear", "zebra", "giraffe", "backpack", "umbrella", "handbag", "tie", "suitcase", "frisbee", "skis", "snowboard",
    "sports ball", "kite", "baseball bat", "baseball glove", "skateboard", "surfboard", "tennis racket", "bottle",
    "wine glass", "cup", "fork", "knife", "spoon", "bowl", "banana", "apple", "sandwich", "orange", "broccoli",
    "carrot", "hot dog", "pizza", "donut", "cake", "chair", "couch", "potted plant", "bed", "dining table", "toilet",
    "tv", "laptop", "mouse", "remote", "keyboard", "cell phone", "microwave", "oven", "toaster", "sink",
    "refrigerator", "book", "clock", "vase", "scissors", "teddy bear", "hair drier", "toothbrush",
)  # fmt: skip
_VOC_SPELLINGS = {
    "motorcycle": "motorbike", "airplane": "aeroplane", "couch": "sofa", "potted plant": "pottedplant",
    "dining table": "diningtable", "tv": "tvmonitor",
}  # fmt: skip
DARKNET_NAMES = tuple(_VOC_SPELLINGS.get(name, name) for name in COCO_NAMES)


@dataclass(frozen=True)
class Published:
    address: str
    length: int | None = None
    """Of Darknet's file: its header, and four bytes for each value of the built-in architecture."""
    sha256: str | None = None
    names: tuple[str, ...] = DARKNET_NAMES

    @property
    def file(self) -> str:
        return self.address.rpartition("/")[2]


_REDMON = "https://pjreddie.com/media/files"
_ALEXEYAB = "https://github.com/AlexeyAB/darknet/releases/download"
_GLUONCV = "https://apache-mxnet.s3-accelerate.dualstack.amazonaws.com/gluon/models"
PUBLISHED = {
    "yolov2": Published(f"{_REDMON}/yolov2.weights", 203_934_260),
    "yolov2-tiny": Published(f"{_REDMON}/yolov2-tiny.weights", 44_948_600),
    "yolov3": Published(f"{_REDMON}/yolov3.weights", 248_007_048),
    "yolov3-spp": Published(f"{_REDMON}/yolov3-spp.weights", 252_209_544),
    "yolov3-tiny": Published(
        f"{_REDMON}/yolov3-tiny.weights", 35_434_956, "dccea06f59b781ec1234ddf8d1e94b9519a97f4245748a7d4db75d5b7080a42c"
    ),
    "yolov4": Published(f"{_ALEXEYAB}/darknet_yolo_v3_optimal/yolov4.weights", 257_717_640),
    "yolov4-tiny": Published(f"{_ALEXEYAB}/darknet_yolo_v4_pre/yolov4-tiny.weights", 24_251_276),
    "yolo3_darknet53": Published(f"{_GLUONCV}/yolo3_darknet53_coco-09767802.zip", names=COCO_NAMES),
    "yolo3_mobilenet1.0": Published(f"{_GLUONCV}/yolo3_mobilenet1.0_coco-66dbbae6.zip", names=COCO_NAMES),
}


def published_names(name: str) -> tuple[str, ...]:
    """Give the class names in the authors' spelling."""
    return _published(name).names


def published_weights(name: str) -> Path:
    """Give the cached `.weights` or GluonCV `.params` file, fetching it first if need be."""
    published = _published(name)
    path = cache_folder() / published.file
    unpacked = path.with_suffix(".params") if path.suffix == ".zip" else path
    if not unpacked.exists() and not path.exists():
        _download(published, path)
    elif path.exists() and (fault := _fault(published, path)):
        raise WeightsError(f"{path}: {fault}: delete it, and it will be fetched again")
    if not unpacked.exists():
        _unpack(path, unpacked)
    return unpacked


def cache_folder() -> Path:
    from platformdirs import user_cache_path

    return Path(os.environ.get(CACHE_VARIABLE) or user_cache_path("yolosdk", appauthor=False)).expanduser()


def _published(name: str) -> Published:
    if name not in PUBLISHED:
        raise WeightsError(f"no weights are published under the name {name!r}: {suggest(name, PUBLISHED)}")
    return PUBLISHED[name]


def _fault(published: Published, path: Path) -> str | None:
    if published.length is None:
        return None if zipfile.is_zipfile(path) else "is not a whole zip archive"
    if (length := path.stat().st_size) != published.length:
        return f"has {length:,} bytes, but the published file has {published.length:,}"
    if published.sha256:
        with path.open("rb") as file:
            if (found := hashlib.file_digest(file, "sha256").hexdigest()) != published.sha256:
                return f"has the SHA-256 {found}, but the published file has {published.sha256}"
    return None


def _download(published: Published, path: Path) -> None:
    import pooch
    import requests

    from yolosdk.progress import note, progress_bar

    mirror = os.environ.get(MIRROR_VARIABLE, "").strip().rstrip("/")
    # The mirror's address may hold a password, so messages give the variable's name.
    place = f"{published.file} from {MIRROR_VARIABLE}" if mirror else published.address
    mend = f"get {published.address} some other way, and save it as {path}"
    note(f"Fetching {place} into {path.parent}")
    try:
        with replacing(path) as temporary, progress_bar() as bar:
            task = bar.add_task(published.file, total=published.length)
            with temporary.open("wb") as file:
                sink = _Sink(file, published.length or MAX_BYTES, lambda count: bar.advance(task, count))
                try:
                    fetch = pooch.HTTPDownloader(chunk_size=MIB // 4)
                    fetch(f"{mirror}/{published.file}" if mirror else published.address, sink, None)
                except requests.RequestException as cause:
                    raise WeightsError(f"cannot be fetched ({_reason(cause, sink.count)})") from None
            if fault := _fault(published, temporary):
                raise WeightsError(fault)
    except WeightsError as problem:
        raise WeightsError(f"{place}: {problem}: try again, or {mend}") from None
    except OutputError as problem:
        raise OutputError(f"{problem} by setting {CACHE_VARIABLE}") from None


def _reason(cause: Exception, received: int) -> str:
    if (response := getattr(cause, "response", None)) is not None:
        return f"the server answered {response.status_code}"
    return f"the connection broke after {received:,} bytes" if received else f"no connection: {type(cause).__name__}"


@dataclass
class _Sink:
    """A file that reports its progress, and takes no more than a download should have."""

    file: BinaryIO
    limit: int
    advance: Callable[[int], None]
    count: int = 0

    def write(self, chunk: bytes) -> None:
        self.count += len(chunk)
        if self.count > self.limit:
            raise WeightsError(f"has more than the {self.limit:,} bytes expected")
        self.file.write(chunk)
        self.advance(len(chunk))

    def flush(self) -> None:
        self.file.flush()


def _unpack(archive: Path, member: Path) -> None:
    """Take out the one file. The archive's CRC guards its bytes, and its reader checks every tensor's shape."""
    try:
        with (
            zipfile.ZipFile(archive) as zipped,
            zipped.open(member.name) as packed,
            replacing(member) as temporary,
            temporary.open("wb") as file,
        ):
            shutil.copyfileobj(packed, _Sink(file, MAX_BYTES, lambda _: None))
    except (KeyError, zipfile.BadZipFile, zlib.error, WeightsError):
        raise WeightsError(
            f"{archive}: holds no whole {member.name}: delete it, and it will be fetched again"
        ) from None
