"""Writing results to a folder: drawn images and video, JSON lines, CSV, YOLO label files and crops."""

import csv
import json
import tempfile
import warnings
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Self, TextIO

import numpy as np
from PIL import Image

from yolosdk.data import IMAGE_SUFFIXES
from yolosdk.errors import ConfigError, OutputError, YoloSdkWarning, suggest
from yolosdk.files import csv_text, file_name, replacing
from yolosdk.inference.detections import Detections
from yolosdk.inference.frames import Frame
from yolosdk.inference.naming import Names
from yolosdk.inference.sources import VIDEO_SUFFIXES, Input

if TYPE_CHECKING:
    from yolosdk.inference.video import VideoWriter

KINDS = ("images", "jsonl", "csv", "labels", "crops")
CSV_COLUMNS = ("source", "frame", "time", "class_id", "class_name", "confidence", "x1", "y1", "x2", "y2")
JPEG_SUFFIXES = (".jpg", ".jpeg")


class Outputs:
    """A context in which results are written. Leaving it, by an interrupt too, completes the files begun."""

    def __init__(self, folder: Path, kinds: Collection[str], inputs: Sequence[Input]) -> None:
        for kind in set(kinds) - set(KINDS):
            raise ConfigError(f"--save {kind}: {suggest(kind, KINDS)}")
        if folder.suffix.lower() in {*IMAGE_SUFFIXES, *VIDEO_SUFFIXES, ".csv", ".jsonl"} and not folder.is_dir():
            raise ConfigError(f"--out {folder}: give a folder, and choose what goes into it with --save")
        self.folder, self._kinds, self._names = folder, kinds, Names(inputs)
        self._open, self._open_video = ExitStack(), ExitStack()
        self._video: tuple[Input, VideoWriter] | None = None
        self._tables: dict[str, TextIO] = {}
        self._has_classes = False

    def __enter__(self) -> Self:
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.folder).close()
        except OSError as cause:
            raise self._unwritable(cause) from None
        self._open.enter_context(self._open_video)
        return self

    def __exit__(self, *_: object) -> None:
        self._open.close()
        names = self._names
        if names.shared and set(self._kinds) - {"jsonl", "csv"}:
            example = f"{names.stem(names.shared[0])} for {names.shared[0].name}"
            message = f"{len(names.shared)} inputs share a name with another, so their outputs are named as {example}"
            warnings.warn(message, YoloSdkWarning, stacklevel=2)
        if names.renamed:
            message = f"{self.folder}: {names.renamed} of the names were taken: those files are kept, and the new ones"
            warnings.warn(f"{message} end in a number, such as -2", YoloSdkWarning, stacklevel=2)

    def write(self, frame: Frame, found: Detections) -> None:
        stem = self._names.stem(frame.origin)
        numbered = stem if frame.number is None else self._names.frame_stem(frame.origin, frame.number)
        # A picture that was lossless stays so.
        own = Path(frame.origin.name).suffix
        suffix = own if own.lower() in JPEG_SUFFIXES else ".png" if frame.number is None else ".jpg"
        try:
            if "jsonl" in self._kinds:
                print(json.dumps(found.to_json()), file=self._table(".jsonl"))
            if "csv" in self._kinds:
                csv.writer(self._table(".csv")).writerows(_csv_rows(found))
            if "labels" in self._kinds:
                self._write_labels(numbered, found)
            if "crops" in self._kinds:
                self._write_crops(numbered, suffix, frame.pixels, found)
            if "images" in self._kinds and frame.number is None:
                self._write_picture(found.plot(frame.pixels), self.folder, stem, suffix)
            elif "images" in self._kinds:
                self._writer(frame, stem).write(np.asarray(found.plot(frame.pixels)), frame.time or 0)
        except OutputError:
            raise
        except OSError as cause:
            raise self._unwritable(cause) from None

    def _unwritable(self, cause: OSError) -> OutputError:
        return OutputError(f"{self.folder}: cannot be written to ({cause.strerror}): choose another folder")

    def _table(self, suffix: str) -> TextIO:
        if suffix not in self._tables:
            path = self._open.enter_context(replacing(self._names.free_path(self.folder, "detections", suffix)))
            file = path.open("w", encoding="utf-8", errors="backslashreplace", newline="")
            self._tables[suffix] = self._open.enter_context(file)
            if suffix == ".csv":
                csv.writer(file).writerow(CSV_COLUMNS)
        return self._tables[suffix]

    def _writer(self, frame: Frame, stem: str) -> "VideoWriter":
        from yolosdk.inference.video import DEFAULT_RATE, writing_video

        if self._video is None or self._video[0] is not frame.origin:
            self._open_video.close()
            path, (height, width) = self._names.free_path(self.folder, stem, ".mp4"), frame.pixels.shape[:2]
            writer = writing_video(path, frame.rate or DEFAULT_RATE, width, height)
            self._video = frame.origin, self._open_video.enter_context(writer)
        return self._video[1]

    def _write_picture(self, picture: Image.Image, folder: Path, stem: str, suffix: str) -> None:
        with replacing(self._names.free_path(folder, stem, suffix)) as temporary:
            picture.save(temporary, quality=92, compress_level=1)

    def _write_crops(self, stem: str, suffix: str, pixels: np.ndarray, found: Detections) -> None:
        corners = np.hstack([np.floor(found.xyxy[:, :2]), np.ceil(found.xyxy[:, 2:])]).astype(int)
        for index, ((left, top, right, bottom), name) in enumerate(zip(corners, found.class_name, strict=True)):
            if right > left and bottom > top:
                crop = Image.fromarray(pixels[top:bottom, left:right])
                self._write_picture(crop, self.folder / "crops" / file_name(name), f"{stem}_{index}", suffix)

    def _write_labels(self, stem: str, found: Detections) -> None:
        if not self._has_classes:
            text, path = "".join(f"{name}\n" for name in found.names), self.folder / "classes.txt"
            if not (path.is_file() and path.read_bytes() == text.encode()):
                self._write_text(self.folder, "classes", text)
            self._has_classes = True
        corners = found.xyxy.astype(float).reshape(-1, 2, 2) / (found.width, found.height)
        rows = np.column_stack([found.class_id, corners.mean(axis=1), corners[:, 1] - corners[:, 0]])
        lines = ["{:.0f} {:.6f} {:.6f} {:.6f} {:.6f}\n".format(*row) for row in rows if min(row[3:]) > 0]
        self._write_text(self.folder / "labels", stem, "".join(lines))

    def _write_text(self, folder: Path, stem: str, text: str) -> None:
        with replacing(self._names.free_path(folder, stem, ".txt")) as temporary:
            temporary.write_bytes(text.encode())


def _csv_rows(found: Detections) -> list[list[object]]:
    place = csv_text(found.source), found.frame, None if found.time is None else round(found.time, 6)
    return [
        [*place, each["class_id"], csv_text(each["class_name"]), each["confidence"], *each["xyxy"]]
        for each in found.to_json()["detections"]
    ]
