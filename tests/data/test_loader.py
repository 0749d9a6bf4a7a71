import threading
from dataclasses import replace
from itertools import count, islice

import numpy as np
import pytest
from PIL import Image

from yolosdk.data import Sample
from yolosdk.data.augment import Augmentation
from yolosdk.data.loader import PREFETCH, BatchRequest, Loader
from yolosdk.errors import DataError, ImageError

EVERYTHING = Augmentation(
    placement="side_jitter", jitter=0.3, flip=0.5, mosaic=0.5, mixup=0.5, hue=0.1, saturation=1.5, exposure=1.5
)
SIZE = (32, 48)


@pytest.fixture
def samples(tmp_path):
    rng = np.random.default_rng(0)
    made = []
    for index, size in enumerate([(40, 60), (50, 30), (300, 400), (64, 64), (20, 90)]):
        Image.fromarray(rng.integers(0, 256, (*size, 3), np.uint8)).save(tmp_path / f"{index}.jpg")
        made.append(
            Sample(str(index), tmp_path / f"{index}.jpg", size, np.array([[5.0, 5, 25, 18]]), np.array([index]))
        )
    return made


def stream(samples, total, *, batch=4, start=0, seed=0, config=EVERYTHING, **options):
    """Give each position's id, pixels and labels, in a form that compares exactly."""
    requests = (BatchRequest(first, min(batch, total - first), SIZE, config) for first in range(start, total, batch))
    with Loader(samples, seed=seed, **options) as loader:
        return [
            (id, *(array.tobytes() for array in arrays))
            for one in loader.batches(requests)
            for id, *arrays in zip(one.ids, one.images, one.boxes, one.classes, one.weights, strict=True)
        ]


def first_batch(samples, count=1, size=SIZE, **options):
    with Loader(samples, seed=0, **options) as loader:
        return next(loader.batches([BatchRequest(0, count, size)]))


def test_t4_every_draw_differs_and_depends_on_the_seed_alone(samples):
    repeated = samples[:1] * 8
    drawn = stream(repeated, 16, workers=4)
    assert len({position[1] for position in drawn}) == 16
    assert drawn == stream(repeated, 16, workers=0) == stream(repeated, 16, workers=1)
    assert not set(drawn) & set(stream(repeated, 16, workers=4, seed=1))


def test_batch_size_cache_and_resuming_change_nothing(samples):
    drawn = stream(samples, 23, workers=2)
    assert drawn == stream(samples, 23, batch=7, cache_bytes=0) == stream(samples, 23, batch=1, cache_bytes=12_000)
    assert drawn[9:] == stream(samples, 23, start=9)


def test_each_epoch_is_a_new_shuffle_of_all_images(samples):
    ids = [position[0] for position in stream(samples, 30, config=Augmentation())]
    epochs = [tuple(ids[start : start + 5]) for start in range(0, 30, 5)]
    assert all(sorted(epoch) == list("01234") for epoch in epochs)
    assert len(set(epochs)) > 3


def test_requests_are_pulled_lazily_in_the_callers_thread_and_no_thread_is_left(samples):
    pulled, before = [], set(threading.enumerate())

    def requests():
        for start in count():
            pulled.append(threading.get_ident())
            yield BatchRequest(start, 1, SIZE)

    with Loader(samples, seed=0, workers=3) as loader:
        assert [one.request.start for one in islice(loader.batches(requests()), 4)] == [0, 1, 2, 3]
    assert pulled == [threading.get_ident()] * (4 + PREFETCH)
    assert set(threading.enumerate()) <= before


@pytest.mark.parametrize(("budget", "kept"), [(40 * 60 * 3, True), (40 * 60 * 3 - 1, False)])
def test_images_are_cached_up_to_the_budget(samples, budget, kept):
    with Loader(samples[:1], seed=0, workers=0, cache_bytes=budget) as loader:
        batches = loader.batches(BatchRequest(start, 1, SIZE) for start in count())
        first = next(batches)
        Image.new("RGB", (60, 40)).save(samples[0].image)
        assert np.array_equal(first.images, next(batches).images) == kept


def test_a_reduced_image_keeps_its_boxes_in_place():
    pixels = np.zeros((1001, 1503, 3), np.uint8)
    pixels[250:750, 500:1250] = 255
    batch = first_batch([Sample("a", pixels, (1001, 1503), np.array([[500.0, 250, 1250, 750]]), np.array([0]))])
    np.testing.assert_allclose(batch.boxes[0], [[16, 8, 40, 24]], atol=0.1)
    assert np.array_equal(np.argwhere(batch.images[0, ..., 0] > 127)[[0, -1]], [[8, 16], [23, 39]])


def test_b7_all_300_boxes_arrive(samples):
    corners = np.random.default_rng(0).uniform(0, 35, (300, 2))
    crowded = replace(samples[0], boxes=np.hstack([corners, corners + 0.5]), classes=np.zeros(300, int))
    assert sorted(map(len, first_batch([crowded, samples[1]], 2).boxes)) == [1, 300]


def test_d9_an_ignore_region_is_no_positive_but_a_difficult_object_trains(samples):
    sample = replace(samples[3], difficult=np.array([True]), ignore_boxes=np.array([[30.0, 30, 60, 60]]))
    assert first_batch([sample], size=(64, 64)).boxes[0].tolist() == [[5, 5, 25, 18]]


@pytest.mark.parametrize("colour", ["hsv", "linear"])
def test_c9_one_channel_from_colour_and_grey_sources(samples, tmp_path, colour):
    Image.new("RGB", (60, 40), (200, 100, 50)).save(tmp_path / "colour.png")
    Image.new("L", (60, 40), 124).save(tmp_path / "grey.png")
    sources = [tmp_path / "colour.png", tmp_path / "grey.png", np.full((40, 60), 124, np.uint8)]
    three = [replace(samples[0], image=source) for source in sources]
    images = first_batch(three, 3, channels=1).images
    assert images.shape == (3, *SIZE, 1) and (images == 124).all()
    config = Augmentation(colour=colour, hue=0.1, exposure=1.5, mosaic=1, flip=0.5)
    levels = {level for position in stream(three, 8, config=config, channels=1) for level in position[1]}
    assert len(levels) > 8 and min(levels) >= 62 and max(levels) <= 186


def test_i1_the_exif_switch_reaches_the_loader(tmp_path):
    pixels = np.zeros((20, 40, 3), np.uint8)
    pixels[:, :20] = 255
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(pixels).save(tmp_path / "a.jpg", exif=exif)
    upright = Sample("a", tmp_path / "a.jpg", (40, 20), np.empty((0, 4)), np.empty(0, int))
    assert first_batch([upright]).images[0, :12].min() > 240
    assert first_batch([replace(upright, size=(20, 40), exif=False)]).images[0, :, :20].min() > 240


@pytest.mark.parametrize("workers", [0, 2])
def test_i5_a_damaged_image_is_named(samples, workers):
    samples[2].image.write_bytes(samples[2].image.read_bytes()[:5000])
    with pytest.raises(ImageError, match=r"2\.jpg"):
        stream(samples, 5, workers=workers)


def test_no_images_is_an_error():
    with pytest.raises(DataError, match="no images"):
        Loader([], seed=0)
