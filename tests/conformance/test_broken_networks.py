"""Faults that real ports have in their layers and their train step, put into the PyTorch backend."""

from dataclasses import replace

import pytest

from tests.conformance.faults import assert_caught
from yolosdk.spec import Route

EVERYTHING = ("ops", "network", "train")


def same_padding(torch, original, self, index, layer, x):
    total = max(layer.size - layer.stride[0], 0)
    padded = torch.nn.functional.pad(x, [total // 2, total - total // 2] * 2)
    return original(self, index, layer.replace(padding=0), padded)


def pool_padded_with_zeros(torch, original, self, layer, x):
    padded = torch.nn.functional.pad(x, [layer.padding // 2, layer.padding - layer.padding // 2] * 2)
    return original(self, layer.replace(padding=0), padded)


LAYER_FAULTS = {
    "SAME padding at stride 2": ("convolution", same_padding, "layers/stride", "not SAME padding"),
    "a flipped kernel": (
        "convolution",
        lambda torch, original, self, index, layer, x: original(self, index, layer, x.flip(2, 3)).flip(2, 3),
        "layers/convolution",
        "is not flipped",
    ),
    "a pool padded with zeros": ("max_pool", pool_padded_with_zeros, "pitfalls/x2-maxpool", "padding never wins"),
    "bilinear upsampling": (
        "upsample",
        lambda torch, original, self, stride, x: torch.nn.Upsample(scale_factor=stride, mode="bilinear")(x),
        "layers/upsample",
        "repeats each pixel",
    ),
    "the default slope of leaky": (
        "unary",
        lambda torch, original, self, name, x: torch.nn.LeakyReLU()(x) if name == "leaky" else original(self, name, x),
        "layers/activations",
        "each activation is Darknet's",
    ),
    "pixel_unshuffle for reorg": (
        "reorg",
        lambda torch, original, self, layer, channels, x: torch.pixel_unshuffle(x, layer.stride),
        "pitfalls/x3-reorg-layer",
        "not space-to-depth",
    ),
    "flattening with the channels last": (
        "connected",
        lambda torch, original, self, index, layer, x: original(self, index, layer, x.permute(0, 2, 3, 1)),
        "layers/connected",
        "(channel, row, column)",
    ),
    "dropout at inference": (
        "dropout",
        lambda torch, original, self, index, probability, x: torch.nn.functional.dropout(x, probability),
        "layers/dropout",
        "does nothing at inference",
    ),
    "no gradient through a route": (
        "concat",
        lambda torch, original, self, xs: original(self, [xs[0], *(x.detach() for x in xs[1:])]),
        "step/branches",
        "adds up where they meet",
    ),
}


def with_norm(**fields):
    return lambda graph: graph.replace(batch_norm=graph.batch_norm.replace(**fields))


def first_group(graph):
    return graph.replace(
        layers=[each.replace(group_id=0) if isinstance(each, Route) else each for each in graph.layers]
    )


GRAPH_FAULTS = {
    "Keras's epsilon": (with_norm(epsilon=1e-3), "pitfalls/x1-batch-norm", "epsilon is 1e-5"),
    "Keras's sense of momentum": (with_norm(momentum=0.7), "step/sgd", "running statistics take `momentum`"),
    "group_id disregarded": (first_group, "pitfalls/x4-route-groups", "the second half"),
}


def with_optimizer(**fields):
    return lambda config: replace(config, optimizer=replace(config.optimizer, **fields))


def with_methods(**methods):
    return lambda config: type("Config", (type(config),), methods)(**vars(config))


def decay_for_all(config, graph):
    trained = super(type(config), config).trained(graph)
    return {name: (scale, config.optimizer.decay) for name, (scale, _) in trained.items()}


CONFIG_FAULTS = {
    "decay of biases": (with_methods(trained=decay_for_all), "step/sgd", "only kernels decay"),
    "the framework's epsilon for Adam": (with_optimizer(epsilon=1e-7), "step/adamw", "adds epsilon"),
    "no clipping": (with_optimizer(clip_norm=None), "step/accumulation", "clipped to clip_norm"),
    "a frozen layer's batch norm measures": (
        with_methods(measures_statistics=lambda config, layer: True),
        "step/frozen",
        "unless fixed or frozen",
    ),
    "pixels not normalised": (
        lambda config: replace(config, preprocessing=type(config.preprocessing)()),
        "step/sgd",
        "normalises the pixels",
    ),
}


def clearing_first(original, self, *arguments, **options):
    self._module.zero_grad()
    return original(self, *arguments, **options)


STEP_FAULTS = {
    "each batch clears the gradient": ("accumulate", clearing_first, "step/accumulation", "add up"),
    "the moments are not restored": (
        "restore",
        lambda original, self, state: None,
        "step/resume",
        "restores the state",
    ),
    "the average moves by the decay": (
        "update",
        lambda original, self, rate, number, share: original(self, rate, number, 1 - share),
        "step/resume",
        "the average",
    ),
}


@pytest.fixture
def torch_backend():
    from yolosdk_torch.backend import TorchBackend

    return TorchBackend


@pytest.mark.parametrize("fault", LAYER_FAULTS)
def test_a_wrong_layer_is_caught(fault, torch_backend, monkeypatch):
    import torch

    from yolosdk_torch.network import TorchLayers

    method, broken, case, rule = LAYER_FAULTS[fault]
    original = getattr(TorchLayers, method)
    monkeypatch.setattr(TorchLayers, method, lambda *arguments: broken(torch, original, *arguments))
    assert_caught(torch_backend, case, rule, EVERYTHING)


@pytest.mark.parametrize("fault", GRAPH_FAULTS)
def test_a_misread_graph_is_caught(fault, torch_backend):
    change, case, rule = GRAPH_FAULTS[fault]

    class Port(torch_backend):
        def build_network(self, graph, weights):
            return super().build_network(change(graph), weights)

    assert_caught(Port, case, rule, EVERYTHING)


@pytest.mark.parametrize("fault", CONFIG_FAULTS)
def test_a_misread_step_config_is_caught(fault, torch_backend):
    change, case, rule = CONFIG_FAULTS[fault]

    class Port(torch_backend):
        def build_step(self, network, config):
            return super().build_step(network, change(config))

    assert_caught(Port, case, rule, EVERYTHING)


@pytest.mark.parametrize("fault", STEP_FAULTS)
def test_a_wrong_step_is_caught(fault, torch_backend, monkeypatch):
    from yolosdk_torch.step import TorchStep

    method, broken, case, rule = STEP_FAULTS[fault]
    original = getattr(TorchStep, method)
    monkeypatch.setattr(TorchStep, method, lambda *arguments, **options: broken(original, *arguments, **options))
    assert_caught(torch_backend, case, rule, EVERYTHING)


def test_a_result_on_the_host_is_caught(torch_backend):
    class Port(torch_backend):
        def reorg(self, *arguments, **options):
            return super().reorg(*arguments, **options).numpy()

    assert_caught(Port, "reorg/darknet", "on the device of the inputs")


def test_a_result_on_the_backends_own_device_is_caught(torch_backend):
    class Port(torch_backend):
        def available_devices(self):
            return ["cpu", "meta"]

        def reorg(self, *arguments, **options):
            return super().reorg(*arguments, **options).new_zeros(1, device=self.device)

    assert_caught(Port, "tensors/second-device", "not the backend's")
