import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.inference.scenes import BLUE, RED, load_model
from yolosdk.inference import Detections
from yolosdk.inference.tiles import Tiling, detect_tiled, join_across_seams


def detect_painted(boxes, size, tiling, *, inset=0, **options):
    """Paint each box in a shade of its own, and run a detector that reports whatever part of each it is shown."""
    pixels, shown = np.zeros((*size, 3), np.uint8), []
    for shade, (left, top, right, bottom) in enumerate(boxes, 1):
        pixels[top:bottom, left:right] = shade

    def detect(tiles):
        shown.extend(tile.shape[:2] for tile in tiles)
        return [in_tile(tile[..., 0]) for tile in tiles]

    def in_tile(tile):
        places = [np.nonzero(tile == shade) for shade in range(1, len(boxes) + 1)]
        found = [(xs.min(), ys.min(), xs.max() + 1, ys.max() + 1) for ys, xs in places if len(xs)]
        xyxy = np.array(found, np.float32).reshape(-1, 4).clip(inset, np.tile(tile.shape[::-1], 2) - inset)
        # Fragments score highest, so a merge that trusts the score alone fails.
        scores = 1 / (1 + (xyxy[:, 2:] - xyxy[:, :2]).prod(axis=1))
        return Detections(xyxy, scores.astype(np.float32), np.zeros(len(xyxy), np.int64))

    return detect_tiled(detect, pixels, tiling, 2, **options), shown


@pytest.mark.parametrize("inset", [0, 12])
def test_x11_every_tile_is_full_size_and_one_box_comes_back(inset):
    found, shown = detect_painted([(380, 100, 460, 180)], (416, 840), Tiling((416, 416)), inset=inset)
    assert shown == [(416, 416)] * 3
    assert found.xyxy.tolist() == [[380, 100, 460, 180]]
    assert (found.width, found.height, found.xyxy.dtype) == (840, 416, np.float32)


def test_an_object_larger_than_a_tile_is_put_together():
    found, _ = detect_painted([(10, 20, 290, 180)], (200, 300), Tiling((64, 64)))
    assert found.xyxy.tolist() == [[10, 20, 290, 180]]


def test_neighbours_on_a_seam_stay_apart():
    boxes = [(40, 10, 70, 20), (40, 20, 70, 30), (70, 10, 80, 30)]
    found, _ = detect_painted(boxes, (64, 112), Tiling((64, 64)))
    assert sorted(map(tuple, found.xyxy.tolist())) == boxes
    assert len(detect_painted(boxes, (64, 112), Tiling((64, 64)), max_detections=2)[0]) == 2


def test_a_misjudged_sliver_is_dropped_only_if_another_tile_found_its_object():
    boxes = np.array([[390, 130, 416, 150], [390, 300, 416, 320], [380, 100, 460, 180]])
    windows = Tiling((416, 416)).windows(416, 840)
    _, joined = join_across_seams(boxes, np.array([0.9, 0.8, 0.7]), np.zeros(3), np.array([0, 0, 1]), windows)
    assert joined.tolist() == boxes[1:].tolist()


def test_a_small_or_empty_image_is_padded_to_a_full_tile():
    found, shown = detect_painted([(5, 5, 30, 20)], (20, 100), Tiling((64, 64)))
    assert (found.xyxy.tolist(), shown) == ([[5, 5, 30, 20]], [(64, 64)] * 2)
    assert detect_painted([], (10, 10), Tiling((64, 64)))[0].xyxy.shape == (0, 4)


@given(st.integers(1, 900), st.integers(32, 200), st.floats(0.05, 0.75))
def test_tiles_cover_the_image_and_overlap(width, side, overlap):
    windows = Tiling((32, side), overlap).windows(32, width)
    assert (windows[0, 0], windows[-1, 2]) == (0, max(width, side))
    assert (windows[:-1, 2] - windows[1:, 0] >= max(1, side * overlap - 1)).all()


@given(st.integers(0, 149), st.integers(0, 119), st.integers(1, 150), st.integers(1, 120))
def test_any_single_object_comes_back_once_and_whole(left, top, width, height):
    box = [left, top, min(left + width, 150), min(top + height, 120)]
    assert detect_painted([box], (120, 150), Tiling((48, 64)))[0].xyxy.tolist() == [box]


def test_tiles_find_what_is_too_small_in_the_whole_image(tmp_path):
    model, pixels = load_model(tmp_path), np.full((160, 256, 3), 100, np.uint8)
    pixels[48:64, 48:64], pixels[128:144, 208:224] = RED, BLUE
    assert len(model.predict(pixels)[0]) == 0
    [found] = model.predict(pixels, tile=True, overlap=0.25, batch=4)
    assert sorted(zip(found.class_name, found.xyxy.tolist(), strict=True)) == [
        ("blue", [208, 128, 224, 144]),
        ("red", [48, 48, 64, 64]),
    ]
    assert found.plot().size == (256, 160)
