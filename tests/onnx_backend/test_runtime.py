import os
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest

from tests.support import debian_darknet, shared
from yolosdk import get_backend
from yolosdk.errors import BackendError
from yolosdk.formats import initial_weights, read_model
from yolosdk.inference.preprocess import fitting, place, preprocess
from yolosdk.spec import Graph, Preprocessing
from yolosdk_onnx.network import OnnxNetwork
from yolosdk_onnx.runtime import OnnxRuntime


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("fit", ["stretch", "letterbox"])
@pytest.mark.parametrize("interpolation", ["aligned", "opencv"])
def test_resizing_in_the_network_equals_preprocessing(interpolation, fit, channels):
    rules = Preprocessing(fit=fit, interpolation=interpolation, mean=(0.4, 0.5, 0.6), std=(0.2, 0.3, 0.4))
    graph = Graph(input_shape=(channels, 32, 32), layers=[{"kind": "dropout"}])
    network = get_backend("onnx", device="cpu").build_network(graph, {})
    for size in [(1, 1), (96, 64), (333, 500), (700, 9), (37, 41)]:
        pixels, placement = (
            np.random.default_rng(0).integers(0, 256, (*size, channels), np.uint8),
            place(size, (96, 64), fit),
        )
        [found] = network.run_pixels(pixels, rules, fitting(placement, interpolation))
        expected = preprocess([pixels], [placement], rules).transpose(0, 3, 1, 2)
        # A product that float32 rounds up to a whole number moves a rare pixel by one level.
        assert (np.abs(found - expected) > 1e-5).mean() <= (2e-4 if interpolation == "opencv" else 0)
        np.testing.assert_allclose(found, expected, atol=1.01 / 255 / 0.2)


@pytest.mark.parametrize("block", [8, 16])
@pytest.mark.parametrize("cfg", ["yoloface/yoloface-500k-v2", "yolo-fastest/yolo-fastest-1.1"])
def test_tuning_for_a_vector_width_changes_no_result(cfg, block):
    stored, runtime = read_model(shared(f"data/models/{cfg}.cfg")), OnnxRuntime("cpu")
    graph, runtime.block = stored.spec.graph, block
    ours, theirs = (
        OnnxNetwork(graph, stored.weights, runtime),
        get_backend("torch").build_network(graph, stored.weights),
    )
    for shape, layers in [((2, 64, 96), range(len(graph.layers))), ((2, 96, 64), None), ((1, 32, 32), None)]:
        images = np.random.default_rng(0).random((*shape, 3), np.float32)
        for found, expected in zip(ours.run(images, layers), theirs.run(images, layers), strict=True):
            np.testing.assert_allclose(found, expected, atol=1e-4 * np.abs(expected).max())


def test_new_weights_take_effect():
    graph = Graph(input_shape=(1, 1, 1), layers=[{"kind": "convolution", "filters": 1}])
    network, pixel = get_backend("onnx").build_network(graph, initial_weights(graph)), np.ones((1, 1, 1, 1), np.float32)
    network.run(pixel)
    network.assign({"0.weight": pixel * 2, "0.bias": np.float32([3])})
    assert network.run(pixel)[0].item() == network.native.run(None, {"images": pixel})[0].item() == 5


def test_a_device_that_it_lacks_is_left_to_torch():
    with pytest.raises(BackendError, match="no device 'meta'"):
        get_backend("onnx", device="meta")
    assert get_backend(needs="network", device="meta").name == "torch"


def test_it_says_that_it_computes_no_loss():
    with pytest.raises(BackendError, match="only runs networks"):
        get_backend("onnx").reorg(np.zeros((1, 4, 4, 4)))


@pytest.mark.parametrize("device", ["cpu", *(["openvino"] if find_spec("openvino") else [])])
def test_it_detects_with_no_framework_no_opencv_and_no_telemetry(device):
    cfg, dog = shared("data/models/yolo-fastest/yolo-fastest-1.1.cfg"), debian_darknet("data/dog.jpg")
    script = f"""
import os, sys, yolosdk
[found] = yolosdk.load({str(cfg)!r}, device={device!r}).predict({str(dog)!r})
found.plot()
assert "dog" in found.class_name and os.environ["ORT_DISABLE_TELEMETRY"] == "1"
unwanted = ("torch", "tensorflow", "cv2", "av", "matplotlib", "openvino_telemetry", "openvino.tools.ovc")
assert not [name for name in unwanted if name in sys.modules]
assert "onnx" not in sys.modules
import onnx
onnx.checker.check_node(onnx.helper.make_node("Relu", ["x"], ["y"]))
assert isinstance(onnx.ModelProto().graph, onnx.GraphProto)
"""
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
