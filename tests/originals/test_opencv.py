"""Against the Darknet importer of OpenCV 4, live."""

import numpy as np
import pytest

from benchmarks import darknet_library as darknet
from tests.formats.models import error_of_scale, images, random_weights, run, save_weights
from tests.originals.test_darknet import for_darknets_cpu
from tests.support import debian_darknet, need, shared
from yolosdk import get_backend, load
from yolosdk.data import Dataset, Sample
from yolosdk.formats import StoredModel, read_model, write_model
from yolosdk.spec import BoxCoding, ModelSpec

DEBIAN = ["yolov2", "yolov2-voc", "yolov2-tiny", "yolov2-tiny-voc", "yolov3", "yolov3-voc", "yolov3-openimages",
          "yolov3-spp", "yolov3-tiny"]  # fmt: skip
SHARED = [
    "cfg/yolov3-tiny-prn", "cfg/yolov4", "cfg/yolov4-csp", "cfg/yolov4-tiny", "cfg/yolov4-tiny-3l", "cfg/yolov7-tiny",
    "models/yolo-fastest/yolo-fastest-1.1", "models/yolo-fastest/yolo-fastest-1.1-xl",
    "models/yolo-fastest/yolo-fastest-voc", "models/yolo-lite/coco-trial6",
    "models/yolo-lite/tiny-yolov2-trial3-noBatch", "models/yoloface/yoloface-500k-v2", "models/yolov3-tiny/yolov3-tiny",
]  # fmt: skip
"""All but yolov4-sam-mish-csp-reorg-bfm, whose `[reorg3d]` OpenCV does not read."""
SIZE = (64, 96)


def opencv_rows(cfg, weights, x):
    """[slots, 5 + K]: centre and size in fractions, objectness, and scores, which it zeroes below a threshold."""
    import cv2

    need(hasattr(cv2.dnn, "readNetFromDarknet"), "needs OpenCV 4")
    net = cv2.dnn.readNetFromDarknet(str(cfg), str(weights))
    net.setInput(x)
    names = [name for name in net.getLayerNames() if net.getLayer(name).type == "Region"]
    return np.concatenate(net.forward(names))


def our_rows(spec, weights, x):
    heads = run(spec.graph, weights, x)
    boxes, objectness, classes = (field[0] for field in get_backend("numpy").decode(spec.detection, heads))
    low, high = boxes[:, :2] / SIZE[::-1], boxes[:, 2:] / SIZE[::-1]
    rows = np.column_stack([(low + high) / 2, high - low, objectness, objectness[:, None] * classes])
    order, start = [], 0
    for head in heads:  # In OpenCV the anchor varies fastest.
        count = head.size // rows.shape[1]
        order.extend(start + np.arange(count).reshape(-1, head[0, 0].size).T.ravel())
        start += count
    return rows[order]


def lively_weights(graph, x):
    """Random weights under which the heads' logits spread by about 2, so that no decoded value is saturated."""
    weights = random_weights(graph)
    for index, features in zip(graph.outputs, run(graph, weights, x, [i - 2 for i in graph.outputs]), strict=True):
        weights[f"{index - 1}.weight"] /= np.sqrt(np.mean(features.astype(float) ** 2)) / 1.5
    return weights


def worst_error(ours, theirs):
    assert ours[:, 4].std() > 0.02
    kept = theirs != 0
    assert kept[:, 5:].any() or ours[:, 5:].max() < 0.6
    return float((np.abs(ours - theirs) / np.maximum(np.abs(theirs), 1))[kept].max())


@pytest.mark.parametrize("name", DEBIAN + SHARED)
@pytest.mark.filterwarnings("ignore:.*the first wins")
def test_cfgs_agree_on_random_weights(name, tmp_path, record_property):
    cfg = debian_darknet(f"cfg/{name}.cfg") if name in DEBIAN else shared(f"data/{name}.cfg")
    spec, x = ModelSpec.from_cfg(cfg, dialect="opencv"), images(*SIZE)
    weights = lively_weights(spec.graph, x)
    file = save_weights(tmp_path / "random.weights", spec.graph, weights)
    theirs = opencv_rows(cfg, file, x)
    file.unlink()
    error = worst_error(our_rows(spec, weights, x), theirs)
    record_property("error", error)
    assert error < 1e-3


@pytest.mark.parametrize("name", ["yolov2", "yolov3-tiny", "yolov4", "yolo3_mobilenet1.0"])
@pytest.mark.filterwarnings("ignore:.*Darknet's detections can differ")
def test_an_export_gives_our_boxes(name, tmp_path, record_property):
    spec, x = ModelSpec.preset(name, num_classes=3, width=0.25), images(*SIZE)
    if name == "yolov3-tiny":
        spec = spec.replace(detection=spec.detection.with_heads(coding=BoxCoding(scale_x_y=2)))
    mean, std = (np.reshape(values, (3, 1, 1)) for values in (spec.preprocessing.mean, spec.preprocessing.std))
    stored = StoredModel(spec, lively_weights(spec.graph, (x - mean) / std))
    file, cfg, _ = write_model(stored, tmp_path / "model.weights")
    spec = read_model(spec, dialect="opencv").spec
    error = worst_error(our_rows(spec, stored.weights, (x - mean) / std), opencv_rows(cfg, file, x))
    record_property("error", error)
    assert error < 1e-3


def test_the_one_cfg_left_out_is_one_that_opencv_cannot_read():
    import cv2

    with pytest.raises(cv2.error, match="reorg3d"):
        cv2.dnn.readNetFromDarknet(str(shared("data/cfg/yolov4-sam-mish-csp-reorg-bfm.cfg")))


@pytest.mark.filterwarnings("ignore::yolosdk.errors.YoloSdkWarning")
def test_a_model_fine_tuned_here_runs_in_opencv_and_in_darknet(tmp_path, record_property):
    need(darknet.LIBRARY.exists(), "needs Debian's darknet package")
    pixels, x = (255 * images(*SIZE, 8)).astype(np.uint8).transpose(0, 2, 3, 1).copy(), images(*SIZE)
    pixels[:, 10:50, 20:70] = (255, 0, 0)
    box = np.array([[20.0, 10, 70, 50]])
    samples = [Sample(str(n), image, SIZE, box, np.array([n % 2])) for n, image in enumerate(pixels)]
    model = load(shared("data/models/yolov3-tiny/yolov3-tiny.cfg"), imgsz=SIZE, backend="torch", compile=False)
    before = model.weights["21.weight"].copy()
    dataset = Dataset(("red", "other"), {"train": samples[:6], "val": samples[6:]})
    model.train(dataset, epochs=2, batch=3, out=tmp_path / "run", quiet=True)
    assert model.names == dataset.names
    assert not np.array_equal(model.weights["21.weight"], before)

    file, cfg, _ = model.export(tmp_path / "tuned.weights")
    ours, theirs = our_rows(read_model(model.spec, dialect="opencv").spec, model.weights, x), opencv_rows(cfg, file, x)
    record_property("error", float(np.abs(ours - theirs)[:, :5].max()))
    np.testing.assert_allclose(ours[:, :5], theirs[:, :5], rtol=1e-3, atol=1e-5)

    graph, back = model.spec.graph, read_model(cfg)
    compensated = save_weights(tmp_path / "cpu.weights", graph, for_darknets_cpu(back.weights))
    expected = darknet.forward(cfg, compensated, x, [index - 1 for index in graph.outputs])
    assert max(map(error_of_scale, run(graph, model.weights, x), expected)) < 1e-3
