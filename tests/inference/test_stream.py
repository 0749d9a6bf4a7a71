import gc
import pickle
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from benchmarks.streaming import growth_mib
from tests.inference.scenes import BLUE, box, cells, load_model, own_threads, scene, write_clip, write_scenes
from tests.support import backends
from yolosdk.errors import ConfigError, ImageError, YoloSdkWarning
from yolosdk.inference import reading


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return load_model(tmp_path_factory.mktemp("model"))


@pytest.fixture
def reads(monkeypatch):
    """Records each decoding: its thread, and a weak reference to its pixels."""
    calls, read_image = [], reading.read_image

    def recording(*arguments, **options):
        pixels = read_image(*arguments, **options)
        calls.append((threading.current_thread(), weakref.ref(pixels)))
        return pixels

    monkeypatch.setattr(reading, "read_image", recording)
    return calls


@pytest.mark.parametrize("batch", [None, 2, 16])
def test_every_kind_of_source_gives_its_results_in_order(model, tmp_path, batch):
    folder = write_scenes(tmp_path / "photos", 3)
    clip = write_clip(tmp_path / "clip.mp4", [scene(7), scene(8)])
    stack = np.stack([scene(5), scene(6)])
    source = [folder, scene(3), Image.fromarray(scene(4)), stack, clip, str(folder / "0[12].png"), folder / "00.png"]
    assert cells(model.predict(source, batch=batch)) == [0, 1, 2, 3, 4, 5, 6, 7, 8, 1, 2, 0]
    assert cells(model.predict(iter(source), batch=batch)) == [0, 1, 2, 3, 4, 5, 6, 7, 8, 1, 2, 0]


def test_a_result_names_its_source_and_size(model, tmp_path):
    path = write_scenes(tmp_path, 6) / "05.png"
    [found] = model.predict(path)
    assert (found.source, found.width, found.height, found.frame) == (str(path), 64, 64, None)
    assert found.xyxy.tolist() == [box(5)]
    assert model.predict([]) == []


@pytest.mark.parametrize("backend", backends("onnx", "torch", "tf", "mxnet"))
def test_i7_bgr_arrays_and_reversed_views_equal_rgb(tmp_path, backend):
    model, rgb = load_model(tmp_path, backend), scene(5, BLUE)
    bgr = np.ascontiguousarray(rgb[..., ::-1])
    [expected] = model.predict(rgb)
    assert expected.class_name == ["blue"]
    same = model.predict([bgr, bgr[None], Image.fromarray(rgb)], bgr=True) + model.predict(bgr[..., ::-1])
    for found in same:
        assert found.to_json()["detections"] == expected.to_json()["detections"]
        assert found.plot().tobytes() == expected.plot().tobytes()


def test_one_image_starts_no_thread_and_a_folder_is_read_in_another(model, tmp_path, reads):
    folder = write_scenes(tmp_path, 2)
    model.predict(folder / "00.png")
    model.predict(folder)
    assert [thread is threading.current_thread() for thread, _ in reads] == [True, False, False]


def test_reading_stays_one_batch_ahead(model, tmp_path, reads):
    results = model.predict(write_scenes(tmp_path, 12), stream=True, batch=2)
    next(results)
    results.close()
    assert 2 <= len(reads) <= 4


def test_a_list_of_results_holds_no_pixels_and_still_plots(model, tmp_path, reads, monkeypatch):
    monkeypatch.chdir(write_scenes(tmp_path / "photos", 4).parent)
    drawn = [found.plot().tobytes() for found in model.predict("photos", stream=True)]
    assert len(reads) == 4
    results = model.predict("photos")
    assert not any(held() is not None for _, held in reads)
    monkeypatch.chdir(tmp_path / "photos")
    assert [found.plot().tobytes() for found in results] == drawn


def test_results_can_cross_a_process_boundary(model, tmp_path):
    for found in model.predict([write_scenes(tmp_path / "a", 1), write_clip(tmp_path / "a.mp4", [scene(1)])]):
        assert pickle.loads(pickle.dumps(found)).plot().tobytes() == found.plot().tobytes()


def test_a_callers_iterator_is_not_read_ahead_and_may_reuse_its_buffer(model):
    buffer, given = scene(0), []

    def camera():
        for cell in range(5):
            buffer[:] = scene(cell)
            given.append(cell)
            yield buffer

    results = model.predict(camera(), stream=True)
    next(results)
    assert given == [0]
    assert cells(model.predict(camera(), batch=3)) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("kind", ["folder", "video"])
def test_an_abandoned_generator_releases_its_threads_and_files(model, tmp_path, kind, monkeypatch):
    source = write_scenes(tmp_path, 9) if kind == "folder" else write_clip(tmp_path / "a.mp4", [scene(0)] * 30)
    files, plain_open = [], type(tmp_path).open
    monkeypatch.setattr(type(tmp_path), "open", lambda *args: files.append(plain_open(*args)) or files[-1])
    gc.disable()
    try:
        results = model.predict(source, stream=True)
        next(results)
        assert own_threads()
        del results
        assert not own_threads()
        assert [file.closed for file in files] == [True] * (kind == "video")
    finally:
        gc.enable()


@pytest.mark.parametrize("batch", [1, 4])
def test_i5_a_bad_image_is_an_error_after_the_results_before_it_or_a_counted_skip(model, tmp_path, batch):
    folder = write_scenes(tmp_path, 5)
    (folder / "02.png").write_bytes(b"")
    seen = []
    with pytest.raises(ImageError, match=r"02\.png"):
        seen.extend(model.predict(folder, stream=True, batch=batch))
    assert cells(seen) == [0, 1]
    assert not own_threads()
    with pytest.warns(YoloSdkWarning, match=r"(?s)skipped 2 .*02\.png.*gone\.jpg"):
        assert cells(model.predict([folder, folder / "gone.jpg"], on_error="skip", batch=batch)) == [0, 1, 3, 4]


@pytest.mark.parametrize("backend", backends("onnx", "torch", "tf", "mxnet"))
def test_one_model_serves_several_threads(tmp_path, backend):
    model = load_model(tmp_path, backend)

    def work(first):
        order = [(first + step) % 16 for step in range(12)]
        return cells(model.predict([scene(cell) for cell in order], batch=1 + first % 3)) == order

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(8)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"confs": 0.5}, "did you mean 'conf'"),
        ({"batch": 0}, "batch is 0"),
        ({"on_error": "ignore"}, "'raise', 'skip'"),
        ({"tile": 8}, "32 pixels or more"),
        ({"tile": 64.5}, "32 pixels or more"),
        ({"tile": 64, "overlap": 20}, "0.05 to 0.75"),
        ({"classes": ["rde"]}, "did you mean 'red'"),
    ],
)
def test_bad_options_are_refused_before_the_first_result(model, options, message):
    with pytest.raises(ConfigError, match=message):
        model.predict(scene(0), stream=True, **options)


@pytest.mark.parametrize("kind", ["video", "folder"])
def test_memory_stays_flat(model, tmp_path, kind):
    # Keeping the frames would take 47 MiB.
    assert growth_mib(model, kind, 300, tmp_path, side=256)[0] < 8
