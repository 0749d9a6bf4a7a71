import numpy as np
import pytest

from yolosdk.inference.preprocess import place, preprocess
from yolosdk.inference.resize import resize
from yolosdk.spec import Preprocessing

SIZES = [
    ((375, 500), (416, 416)), ((576, 768), (320, 320)), ((64, 64), (32, 32)), ((30, 20), (64, 96)),
    ((200, 31), (32, 64)), ((1, 1), (32, 32)), ((333, 3), (416, 32)),
]  # fmt: skip


def noise(size, channels=3):
    return np.random.default_rng(0).integers(0, 256, (*size, channels), np.uint8)


@pytest.mark.parametrize(("source", "target"), SIZES)
def test_darknets_resize_is_bilinear_with_aligned_corners(source, target):
    pixels = noise(source)
    expected = pixels.astype(float)
    for axis in (0, 1):
        old, new = np.linspace(0, 1, source[axis]), np.linspace(0, 1, target[axis])
        expected = np.apply_along_axis(lambda line, old=old, new=new: np.interp(new, old, line), axis, expected)
    np.testing.assert_allclose(resize(pixels, target, "aligned"), expected, atol=1e-3)


@pytest.mark.parametrize(("height", "rows", "last"), [(333, 320, 0), (240, 416, 0), (375, 416, 255), (333, 416, 255)])
def test_the_last_row_is_black_exactly_where_darknet_leaves_it_so(height, rows, last):
    resized = resize(np.full((height, 4, 3), 255, np.uint8), (rows, 32), "aligned")
    np.testing.assert_allclose(resized[:-1], 255, atol=1e-3)
    np.testing.assert_allclose(resized[-1], last, atol=1e-3)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(("source", "target"), SIZES)
def test_opencvs_resize_is_reproduced_bit_for_bit(source, target, channels):
    import cv2

    pixels = noise(source, channels)
    expected = cv2.resize(pixels, target[::-1]).reshape(*target, channels)
    np.testing.assert_array_equal(resize(pixels, target, "opencv"), expected)


@pytest.mark.parametrize(
    ("source", "target", "method"),
    [
        ((30, 20), (64, 96), "CUBIC"), ((150, 211), (64, 96), "AREA"), ((64, 64), (32, 32), "AREA"),
        ((96, 96), (32, 32), "AREA"), ((200, 31), (32, 64), "LINEAR"), ((32, 99), (32, 64), "LINEAR"),
    ],
)  # fmt: skip
def test_gluoncv_enlarges_by_cubic_and_shrinks_by_area(source, target, method):
    import cv2

    pixels = noise(source)
    expected = cv2.resize(pixels, target[::-1], interpolation=getattr(cv2, f"INTER_{method}"))
    difference = np.abs(resize(pixels, target, "gluoncv").astype(int) - expected)
    assert difference.max() <= 1
    assert difference.mean() < 0.05


def test_x6_a_letterbox_and_back():
    placement = place((480, 640), (416, 416), "letterbox")
    np.testing.assert_allclose(placement.to_input(np.array([100, 100, 300, 200])), [65, 117, 195, 182], atol=1e-4)
    np.testing.assert_allclose(placement.to_image(np.array([65, 117, 195, 182])), [100, 100, 300, 200], atol=1e-4)
    [canvas] = preprocess([np.full((480, 640, 3), (255, 0, 51), np.uint8)], [placement], Preprocessing(fit="letterbox"))
    np.testing.assert_allclose(canvas[np.r_[:52, 364:416]], 0.5, atol=1e-6)
    np.testing.assert_allclose(canvas[52:364] - [1, 0, 0.2], 0, atol=1e-6)


def test_an_odd_gap_floors_the_pixels_offset_but_not_the_boxes():
    placement = place((333, 500), (416, 416), "letterbox")
    assert (placement.content, placement.corner) == ((277, 416), (69, 0))
    assert placement.to_input(np.zeros(4))[1] == 69.5


@pytest.mark.parametrize(
    ("image", "fit", "canvas", "content"),
    [
        ((375, 500), "stretch", (320, 416), (320, 416)),
        ((375, 500), "letterbox", (320, 416), (312, 416)),
        ((1000, 1), "letterbox", (416, 32), (416, 1)),
        ((50, 50), "stretch", (416, 416), (416, 416)),
    ],
)
def test_a_rectangular_input_is_the_least_that_holds_the_image(image, fit, canvas, content):
    assert place(image, (416, 416), fit, stride=32) == (image, canvas, content)


def test_mean_and_std_follow_the_scale():
    rules = Preprocessing(mean=(0.5, 0.25, 0), std=(0.5, 0.25, 2))
    batch = preprocess([np.full((5, 7, 3), 255, np.uint8)], [place((5, 7), (32, 32), "stretch")], rules)
    assert batch.dtype == np.float32
    np.testing.assert_allclose(batch - [1, 3, 0.5], 0, atol=1e-5)
