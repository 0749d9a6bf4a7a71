import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from yolosdk.data import Sample
from yolosdk.data.augment import Augmentation
from yolosdk.data.loader import BatchRequest, Loader
from yolosdk.inference.preprocess import place, preprocess
from yolosdk.spec import ModelSpec, Preprocessing

PLACEMENTS = ["none", "aspect_jitter", "side_jitter", "expand_crop", "scale_shift"]


def sample(pixels, boxes=(), classes=None):
    boxes = np.array(boxes, float).reshape(-1, 4)
    return Sample("a", pixels, pixels.shape[:2], boxes, np.arange(len(boxes)) if classes is None else np.array(classes))


def batch(samples, config, size=(96, 128), count=8, seed=0, channels=3):
    with Loader(samples, seed=seed, workers=0, channels=channels) as loader:
        return next(loader.batches([BatchRequest(0, count, size, config)]))


def painted(rng):
    """A black image with one rectangle, which lights the channel of its class."""
    height, width = rng.integers(90, 400, 2)
    x1, y1 = rng.integers(0, width - 40), rng.integers(0, height - 40)
    x2, y2, own = min(x1 + rng.integers(40, width), width), min(y1 + rng.integers(40, height), height), rng.integers(3)
    pixels = np.zeros((height, width, 3), np.uint8)
    pixels[y1:y2, x1:x2, own] = 255
    return sample(pixels, [x1, y1, x2, y2], [own])


def covered(boxes, size, margin):
    rows, columns = np.indices(size) + 0.5
    mask = np.zeros(size, bool)
    for x1, y1, x2, y2 in boxes:
        mask |= (columns > x1 - margin) & (columns < x2 + margin) & (rows > y1 - margin) & (rows < y2 + margin)
    return mask


geometries = st.builds(
    Augmentation,
    placement=st.sampled_from(PLACEMENTS),
    fit=st.sampled_from(["stretch", "letterbox"]),
    jitter=st.sampled_from([0, 0.3]),
    scale=st.sampled_from([(1, 1), (0.4, 1.5)]),
    shift=st.sampled_from([0, 0.3, 1]),
    flip=st.just(0.5),
    flip_vertical=st.just(0.5),
    mosaic=st.sampled_from([0, 0.7]),
    fill=st.just((0, 0, 0)),
    interpolation=st.sampled_from(["linear", "random"]),
)


@settings(max_examples=150)
@given(geometries, st.integers(0, 999), st.sampled_from([(96, 128), (128, 64), (32, 32)]))
def test_each_box_covers_its_painted_rectangle(config, seed, size):
    rng = np.random.default_rng(seed)
    result = batch([painted(rng) for _ in range(4)], config, size, seed=seed)
    for pixels, boxes, classes in zip(result.images, result.boxes, result.classes, strict=True):
        assert boxes.dtype == np.float32
        assert (boxes >= 0).all() and (boxes[:, 2:] <= size[::-1]).all() and (boxes[:, 2:] > boxes[:, :2]).all()
        for own in range(3):
            lit = pixels[..., own] > 127
            assert lit[covered(boxes[classes == own], size, -0.75)].all()
            assert not lit[~covered(boxes[classes == own], size, 0.75)].any()


@given(geometries, st.integers(0, 999))
def test_under_mixup_a_box_is_as_bright_as_its_weight(config, seed):
    rng = np.random.default_rng(seed)
    result = batch([painted(rng) for _ in range(4)], config.replace(mixup=1, interpolation="linear"), seed=seed)
    for pixels, boxes, classes, weights in zip(
        result.images, result.boxes, result.classes, result.weights, strict=True
    ):
        expected, blurred = np.zeros(pixels.shape), np.zeros((96, 128), bool)
        for box, own, weight in zip(boxes, classes, weights, strict=True):
            expected[covered([box], (96, 128), 0), own] += 255 * weight
            blurred |= covered([box], (96, 128), 4) & ~covered([box], (96, 128), -4)
        # What a crop cuts off exactly at a rectangle's edge still bleeds into the picture's outermost pixels.
        assert (np.abs(pixels - expected).max(axis=2)[~blurred] > 1).mean() < 0.02


@pytest.mark.parametrize("fit", ["stretch", "letterbox"])
@pytest.mark.parametrize("shape", [(480, 640), (333, 127), (50, 61)])
def test_without_augmentation_the_picture_is_that_of_prediction(fit, shape):
    rows, columns = np.indices(shape)
    pixels = np.dstack([rows * 255 / shape[0], columns * 255 / shape[1], rows * 0 + 30]).astype(np.uint8)
    box = [10, 12, 40, 33]
    result = batch([sample(pixels, box)], Augmentation(fit=fit), (352, 416), 1)
    placement = place(shape, (352, 416), fit)
    expected = 255 * preprocess([pixels], [placement], Preprocessing(fit=fit))
    assert np.abs(result.images - expected).max() <= 3
    np.testing.assert_allclose(placement.to_image(result.boxes[0]), [box], atol=0.5 * max(shape) / 352)


def test_x6_a_letterboxed_box():
    result = batch(
        [sample(np.zeros((480, 640, 3), np.uint8), [100, 100, 300, 200])], Augmentation(fit="letterbox"), (416, 416), 1
    )
    np.testing.assert_allclose(result.boxes[0], [[65, 117, 195, 182]])


def test_b6_a_crop_that_removes_every_box_keeps_the_image():
    corner = sample(np.zeros((100, 100, 3), np.uint8), [0, 0, 5, 5])
    empty = sample(np.zeros((100, 100, 3), np.uint8))
    result = batch([corner, empty], Augmentation(placement="scale_shift", scale=(3, 3), mosaic=0, mixup=0.5))
    assert [boxes.shape for boxes in result.boxes] == [(0, 4)] * 8
    assert all(not len(boxes) for boxes in batch([empty], Augmentation(placement="expand_crop", mosaic=1)).boxes)


def test_min_visible_and_min_side_drop_boxes():
    # Zoomed twice about the centre, 25..75 is shown: the boxes keep all, a half and a quarter of their area.
    three = sample(np.zeros((100, 100, 3), np.uint8), [[40, 40, 42, 60], [15, 40, 35, 60], [15, 15, 35, 35]])
    zoom = Augmentation(placement="scale_shift", scale=(2, 2))
    for changes, kept in [({}, [0, 1, 2]), ({"min_visible": 0.5}, [0, 1]), ({"min_side_px": 5}, [1, 2])]:
        assert batch([three], zoom.replace(**changes), (100, 100), 1).classes[0].tolist() == kept


def test_a_mosaic_has_four_images_that_meet_within_the_middle():
    whole = sample(np.zeros((40, 40, 3), np.uint8), [0, 0, 40, 40])
    for boxes in batch([whole], Augmentation(mosaic=1), (100, 100), 20).boxes:
        assert len(boxes) == 4
        assert (boxes[:, 2:] - boxes[:, :2]).prod(axis=1).sum() == 100 * 100
        assert (boxes[:, 2:].min(axis=0) >= 20).all() and (boxes[:, 2:].min(axis=0) <= 80).all()


@pytest.mark.parametrize("colour", ["hsv", "linear"])
def test_colour_changes_stay_within_their_limits(colour):
    import cv2

    flat = sample(np.full((8, 8, 3), (140, 80, 80), np.uint8))

    def hsv(**changes):
        pixels = batch([flat], Augmentation(colour=colour, **changes), (8, 8), 200).images[:, :1, 0]
        return cv2.cvtColor(pixels.astype(np.float32), cv2.COLOR_RGB2HSV)[:, 0].T

    turn = (hsv(hue=0.1)[0] + 180) % 360 - 180
    if colour == "linear":
        # GluonCV turns the hue in the I-Q plane of YIQ.
        chroma = np.array([0.596 + 0.211j, -0.274 - 0.523j, -0.322 + 0.312j])
        pixels = batch([flat], Augmentation(colour=colour, hue=0.1), (8, 8), 200).images[:, 0, 0]
        turn = np.angle(pixels @ chroma / (flat.image[0, 0] @ chroma), deg=True)
    assert -38 < turn.min() < -32 and 32 < turn.max() < 38
    value = hsv(exposure=1.5)[2] / 140
    least = 1 / 1.5 if colour == "hsv" else 0.5
    assert least - 0.01 < value.min() < least + 0.06 and 1.44 < value.max() < 1.51
    saturation = hsv(saturation=1.5)[1] / (60 / 140)
    assert saturation.min() < 0.75 and 1.25 < saturation.max() < 1.52


def test_hue_wraps_and_the_source_is_left_alone():
    pixels = np.full((8, 8, 3), (200, 0, 0), np.uint8)
    images = batch([sample(pixels)], Augmentation(hue=0.1, flip=1), (8, 8), 40).images
    assert images[..., 1].max() > 60 and images[..., 2].max() > 60
    assert (pixels == (200, 0, 0)).all()


@pytest.mark.parametrize("name", ["yolov3-tiny", "yolov4-tiny", "yolo3_mobilenet1.0"])
def test_t7_a_cfg_without_flip_and_hue_neither_mirrors_nor_shifts_hue(name):
    spec = ModelSpec.preset(name)
    config = Augmentation.from_cfg(spec.replace(training=spec.training.replace(flip=False, hue=0, mosaic=False)))
    pixels = np.zeros((60, 80, 3), np.uint8)
    pixels[:, :40, 0], pixels[:, 40:, 1] = 200, 200
    result = batch([sample(pixels, [[0, 0, 40, 60], [40, 0, 80, 60]])], config.replace(fill=(0, 0, 0)), count=60)
    for image, boxes, classes in zip(result.images, result.boxes, result.classes, strict=True):
        assert (np.diff(boxes[:, 0]) > 0).all()
        for (x1, y1, x2, y2), own in zip(boxes, classes, strict=True):
            colour = image[int((y1 + y2) / 2), int((x1 + x2) / 2)].astype(int)
            assert x2 - x1 < 8 or (colour.argmax() == own and colour[1 - own] == colour[2])


def test_from_cfg_follows_each_original():
    v3, v4, gluoncv = (
        Augmentation.from_cfg(ModelSpec.preset(name)) for name in ("yolov3", "yolov4", "yolo3_darknet53")
    )
    assert (v3.placement, v3.jitter, v3.hue, v3.saturation, v3.flip) == ("aspect_jitter", 0.3, 0.1, 1.5, 0.5)
    assert (v4.placement, v4.mosaic, v4.fill, v4.min_side_px) == ("side_jitter", 0.5, "image_mean", 1)
    assert (gluoncv.placement, gluoncv.colour, gluoncv.fill) == ("expand_crop", "linear", (0.485, 0.456, 0.406))
    assert Augmentation.model_validate_json(gluoncv.model_dump_json()) == gluoncv


def test_a_falling_scale_is_refused():
    with pytest.raises(ValidationError, match="least zoom first"):
        Augmentation(scale=(2, 1))


def test_the_config_and_scoring_do_not_import_opencv():
    code = "import sys, yolosdk.data.augment, yolosdk.evaluation\n"
    code += "assert not {'cv2', 'hotcoco', 'matplotlib'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
