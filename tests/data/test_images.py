import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageFile, ImageOps

from tests.data.making import picture
from yolosdk.data import class_colour, contact_sheet, draw_boxes, image_size, read_image
from yolosdk.errors import ImageError

RGB = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)


def saved(image, path, **options):
    image.save(path, **options)
    return path


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_i1_exif_orientation_holds_for_size_and_pixels(tmp_path, orientation, format):
    path = tmp_path / "a"
    path.write_bytes(picture(size=(40, 20), format=format, orientation=orientation))
    assert image_size(path) == read_image(path).shape[:2] == ((40, 20) if orientation >= 5 else (20, 40))
    with Image.open(path) as image:
        assert np.array_equal(read_image(path), ImageOps.exif_transpose(image))
    if format != "TIFF":
        assert image_size(path, exif=False) == read_image(path, exif=False).shape[:2] == (20, 40)


@pytest.mark.parametrize("mode", ["L", "LA", "P", "RGBA", "1"])
def test_i2_other_modes_equal_their_rgb(tmp_path, mode):
    image = Image.fromarray(RGB).convert(mode)
    if "A" in mode:
        image.putalpha(0)
    expected = np.asarray(image.convert("RGB"))
    sources = [image, saved(image, tmp_path / "a.png"), *([np.asarray(image)] if mode not in "P1" else [])]
    for source in sources:
        pixels = read_image(source)
        assert np.array_equal(pixels, expected) and pixels.flags.c_contiguous and pixels.dtype == np.uint8


def test_i3_cmyk_jpeg(tmp_path):
    pixels = read_image(saved(Image.new("CMYK", (8, 8), (0, 255, 255, 0)), tmp_path / "a.jpg"))
    assert np.abs(pixels.astype(int) - (255, 0, 0)).max() <= 2


def test_i4_sixteen_bits_are_scaled(tmp_path):
    deep = np.full((4, 4), 32896, np.uint16)
    for source in (deep, saved(Image.fromarray(deep), tmp_path / "a.png")):
        assert np.array_equal(read_image(source), np.full((4, 4, 3), 128))


@pytest.mark.parametrize("lenient", [False, True])
@pytest.mark.parametrize("damage", ["cut", "empty", "missing"])
def test_i5_a_damaged_image_is_named_and_left_alone(tmp_path, monkeypatch, damage, lenient):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", lenient)
    path, whole = tmp_path / "bad.jpg", picture(size=(400, 300))
    content = {"cut": whole[: len(whole) // 2], "empty": b""}.get(damage)
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(ImageError, match=r"bad\.jpg"):
        read_image(path)
    assert content is None or path.read_bytes() == content


def test_bgr_and_reversed_views_equal_rgb():
    frame = np.ascontiguousarray(RGB[..., ::-1])
    for pixels in (read_image(frame, bgr=True), read_image(frame[..., ::-1])):
        assert np.array_equal(pixels, RGB) and pixels.flags.c_contiguous


def test_c9_grey_follows_the_formula(tmp_path):
    expected = RGB @ (0.299, 0.587, 0.114)
    for source in (RGB, saved(Image.fromarray(RGB), tmp_path / "a.png")):
        grey = read_image(source, channels=1)
        assert grey.shape == (6, 8, 1) and np.abs(grey[..., 0] - expected).max() <= 0.51
    jpeg = saved(Image.fromarray(RGB), tmp_path / "a.jpg")
    assert np.array_equal(read_image(jpeg, channels=1), read_image(read_image(jpeg), channels=1))
    assert np.array_equal(read_image(RGB[..., 0], channels=1), RGB[..., :1])


@pytest.mark.parametrize("source", [RGB / 255, RGB.transpose(2, 0, 1), RGB[:0], RGB[None], b"bytes"])
def test_what_is_no_image_is_refused(source):
    with pytest.raises(ImageError):
        read_image(source)


def test_an_oversized_image_is_refused_from_its_header(tmp_path):
    content = picture(format="PNG")
    header = b"IHDR" + struct.pack(">II", 60_000, 60_000) + content[24:29]
    (tmp_path / "a.png").write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
    for read in (read_image, image_size):
        with pytest.raises(ImageError, match="over the limit"):
            read(tmp_path / "a.png")


def test_boxes_are_drawn_where_they_are_on_a_copy():
    black = np.zeros((100, 200, 3), np.uint8)
    drawn = np.asarray(draw_boxes(black, np.array([[50, 40, 150, 90], [-9, 5, np.nan, 900]]), [3, 0], ["é\n猫", ""]))
    assert tuple(drawn[60, 50]) == tuple(drawn[90, 100]) == class_colour(3)
    assert drawn[30, 52:60].any() and not drawn[60, 100].any() and not black.any()
    assert not np.asarray(draw_boxes(black[..., :1], np.zeros((0, 4)), [], [])).any()


def test_a_sheet_holds_every_image_in_order():
    tiles = [np.full((10, 20, 3), 50 * (place + 1), np.uint8) for place in range(3)]
    sheet = np.asarray(contact_sheet(tiles, side=40))
    assert [sheet[row, column, 0] for row, column in ((14, 24), (14, 68), (38, 24))] == [50, 100, 150]
