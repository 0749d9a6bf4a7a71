"""Decoding images: always upright, 8-bit, and RGB or grey."""

import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from yolosdk.errors import ImageError
from yolosdk.files import MIB, StrPath
from yolosdk.spec import Size

ImageSource = StrPath | Image.Image | np.ndarray

IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".bmp", ".webp", ".tif", ".tiff", ".gif", ".ppm", ".pgm", ".jp2"}
)
# Only plain rasters: some of Pillow's other decoders start programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "TIFF", "JPEG2000")
_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class Header(NamedTuple):
    stored_size: Size
    orientation: int
    """EXIF's, from 1 (upright) to 8. From 5 on, the sides are swapped."""

    @property
    def size(self) -> Size:
        return self.stored_size[::-1] if self.orientation >= 5 else self.stored_size


def read_image(source: ImageSource, *, channels: int = 3, bgr: bool = False, exif: bool = True) -> np.ndarray:
    """Give an image as contiguous uint8 [H, W, channels]. The result may be read-only, or the caller's own array.

    Alpha is dropped, so a transparent pixel keeps its stored colour. 16-bit values are divided by 257.

    Args:
        channels: 3 for RGB, or 1 for grey, which is 0.299 R + 0.587 G + 0.114 B.
        bgr: An array is in OpenCV's order. Files and PIL images know their own.
        exif: Turn the image as its EXIF orientation says.
    """
    if channels not in (1, 3):
        raise ImageError(f"an image cannot be read with {channels} channels: use 3 for RGB or 1 for grey")
    if isinstance(source, np.ndarray):
        return _from_array(source, channels, bgr)
    with _opened(source) as image:
        return _from_pillow(image, channels, exif)


def image_size(source: ImageSource, *, exif: bool = True) -> Size:
    """Give (height, width) as `read_image` would, without decoding a file."""
    if isinstance(source, np.ndarray):
        return source.shape[0], source.shape[1]
    return read_header(source, exif=exif).size


def read_header(source: StrPath | Image.Image, *, exif: bool = True) -> Header:
    with _opened(source) as image:
        return Header((image.height, image.width), _orientation(image) if exif else 1)


def read_thumbnail(source: ImageSource, side: int) -> np.ndarray:
    """Give grey uint8 [side, side]. It reads the whole file, so it finds damage, but decodes a JPEG at an eighth."""
    if isinstance(source, np.ndarray):
        grey = _from_array(source, 1, bgr=False)
    else:
        with _opened(source) as image:
            image.draft("L", (side, side))
            grey = _from_pillow(image, 1, exif=True)
    return np.asarray(Image.fromarray(grey[..., 0]).resize((side, side), Image.Resampling.BOX))


@contextmanager
def _opened(source: StrPath | Image.Image) -> Iterator[Image.Image]:
    """Open a file, and name whatever goes wrong while it is decoded."""
    if not isinstance(source, str | os.PathLike | Image.Image):
        raise ImageError(f"a {type(source).__name__} is not an image: give a path, a PIL image or a NumPy array")
    name = (getattr(source, "filename", "") or "the PIL image") if isinstance(source, Image.Image) else source
    try:
        if isinstance(source, Image.Image):
            yield source
        else:
            with Image.open(source, formats=_FORMATS) as image:
                image.decodermaxblock = MIB
                yield image
    except ImageError as cause:
        raise ImageError(f"{name}: {cause}") from None
    except Image.DecompressionBombError:
        limit = 2 * (Image.MAX_IMAGE_PIXELS or 0)
        raise ImageError(f"{name}: over the limit of {limit:,} pixels: cut it up or scale it down") from None
    except UnidentifiedImageError:
        raise ImageError(f"{name}: empty, or not an image ({', '.join(_FORMATS)}): replace or remove it") from None
    except (OSError, SyntaxError, ValueError, EOFError, struct.error) as cause:
        if reason := getattr(cause, "strerror", None):
            raise ImageError(f"{name}: cannot be read ({reason}): check the path") from None
        raise ImageError(f"{name}: the image is damaged ({cause}): replace or remove it") from None


def _orientation(image: Image.Image) -> int:
    # Pillow turns a TIFF itself. Asking a PNG that has no EXIF before its pixels would decode it.
    if image.format == "TIFF" or "exif" not in image.info:
        return 1
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation)
    except (SyntaxError, struct.error):
        return 1
    return orientation if orientation in _TO_UPRIGHT else 1


def _from_pillow(image: Image.Image, channels: int, exif: bool) -> np.ndarray:
    orientation = _orientation(image) if exif else 1
    image.load()
    # Other libraries set Pillow's global LOAD_TRUNCATED_IMAGES, under which it fills a cut JPEG with grey.
    if getattr(image, "_ended", False):
        raise OSError("image file is truncated")
    if orientation != 1:
        image = image.transpose(_TO_UPRIGHT[orientation])
    if image.mode.startswith("I"):
        return _from_array(np.asarray(image).clip(0, 65535).astype(np.uint16), channels, bgr=False)
    if image.mode == "F":
        raise ImageError("floating-point pixels have no agreed range: save the image with 8 or 16 bits")
    if image.mode == "P":
        image = image.convert("RGBA")
    mode = "RGB" if channels == 3 else "L"
    pixels = np.asarray(image if image.mode == mode else image.convert(mode))
    return pixels.reshape(image.height, image.width, channels)


def _from_array(array: np.ndarray, channels: int, bgr: bool) -> np.ndarray:
    pixels = array[..., None] if array.ndim == 2 else array
    if pixels.ndim != 3 or pixels.shape[2] > 4 or not pixels.size:
        raise ImageError(f"an array of shape {array.shape} is not an image: give [H, W] or [H, W, C] with C up to 4")
    if pixels.dtype == np.uint16:
        pixels = ((pixels.astype(np.uint32) + 128) // 257).astype(np.uint8)
    elif pixels.dtype != np.uint8:
        raise ImageError(f"pixels of type {pixels.dtype} have no agreed range: give uint8 from 0 to 255, or uint16")
    if pixels.shape[2] < 3:
        return np.repeat(pixels[..., :1], channels, axis=2)
    if bgr or pixels.shape[2] == 4 or pixels.strides[2] != 1:
        # Plane by plane is several times faster than NumPy's copy of a view with three items in its last axis.
        pixels = np.stack([pixels[..., plane] for plane in ((2, 1, 0) if bgr else (0, 1, 2))], axis=2)
    pixels = np.ascontiguousarray(pixels)
    return pixels if channels == 3 else np.asarray(Image.fromarray(pixels).convert("L"))[..., None]
