"""A graph as a `keras.Model`, whose layers bear the numbers of `Graph.tensor_shapes`."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from functools import cache
from typing import Any

import numpy as np

from yolosdk.backend import Interpreter, Network, Weights
from yolosdk.ops import Tensor
from yolosdk.spec import STATISTICS, Graph, split_name
from yolosdk_tf.devices import full_float32, to_native
from yolosdk_tf.framework import keras, plain_python, tf
from yolosdk_tf.layers import TensorFlowLayers


class LayerTensors(keras.layers.Layer):
    """The tensors of one layer. If it is not `trainable`, its batch norm is fixed as well."""

    def __init__(self, shapes: dict[str, tuple[int, ...]], name: str, trainable: bool) -> None:
        super().__init__(name=name)
        kernel = keras.initializers.HeNormal() if len(shapes["weight"]) == 4 else "glorot_uniform"
        starts = {"weight": kernel if "bias" in shapes else "ones", "scale": "ones", "variance": "ones"}
        for role, shape in shapes.items():
            self.add_weight(
                name=role,
                shape=(*shape[2:], shape[1], shape[0]) if len(shape) == 4 else shape,
                initializer=starts.get(role, "zeros"),
                dtype="float32",
                trainable=role not in STATISTICS,
                autocast=False,
                aggregation="mean" if role in STATISTICS else "none",
            )
        self.built, self.trainable = True, trainable


@keras.saving.register_keras_serializable("yolosdk")
class Darknet(keras.Model):
    """Maps normalised images [B, H, W, C] of any size to the list of raw heads, with their channels last."""

    def __init__(self, graph: Graph | str, frozen: Sequence[int] = (), **options: Any) -> None:
        """`graph` may be given as JSON, which is how a saved model holds it. `frozen` layers are not trainable."""
        super().__init__(**options)
        self.graph = Graph.model_validate_json(graph) if isinstance(graph, str) else graph
        self.interpreter = Interpreter(self.graph)
        shapes: dict[int, dict[str, tuple[int, ...]]] = defaultdict(dict)
        for name, shape in self.graph.tensor_shapes().items():
            index, role = split_name(name)
            shapes[index][role] = shape
        self.stored = [
            LayerTensors(own, name=str(index), trainable=index not in frozen) for index, own in shapes.items()
        ]
        self.built = True

    def get_config(self) -> dict[str, Any]:
        frozen = [int(layer.name) for layer in self.stored if not layer.trainable]
        return {**keras.layers.Layer.get_config(self), "graph": self.graph.model_dump_json(), "frozen": frozen}

    def tensors(self) -> dict[str, Any]:
        """Give the `tf.Variable` of each name. Kernels are in HWIO order."""
        return {f"{layer.name}.{weight.name}": weight.value for layer in self.stored for weight in layer.weights}

    @plain_python
    def call(self, images: Tensor, training: bool | None = False) -> list[Tensor]:
        variables, dtype = self.tensors(), tf.as_dtype(self.compute_dtype)
        measuring = {int(layer.name) for layer in self.stored if training and layer.trainable}
        drop = (lambda _, probability, x: tf.nn.dropout(x, probability)) if training else None
        ops = TensorFlowLayers(variables, self.graph.batch_norm, dtype, measuring.__contains__, drop)
        heads = self.interpreter.run(ops, tf.cast(images, dtype))
        for name, value in ops.statistics.items():
            variables[name].assign(value)
        return heads


class TensorFlowNetwork(Network):
    native: Darknet

    def __init__(self, graph: Graph, weights: Weights, device: str) -> None:
        self.graph, self.device = graph, device
        with tf.device(to_native(device)):
            self.native = Darknet(graph)
        self.variables = self.native.tensors()
        self._traced = cache(self._trace)
        self.assign(weights)

    def run(self, images: np.ndarray, layers: Sequence[int] | None = None) -> list[np.ndarray]:
        on_gpu = self.device.startswith("cuda")
        with tf.device(to_native(self.device)), full_float32() if on_gpu else nullcontext():
            outputs = self._traced(None if layers is None else tuple(layers))(tf.constant(images, tf.float32))
            return [output.numpy().transpose(0, 3, 1, 2) for output in outputs]

    def weights(self) -> Weights:
        return {name: to_host(self.variables[name]) for name in self.graph.tensor_shapes()}

    def assign(self, weights: Weights) -> None:
        for name, variable in self.variables.items():
            variable.assign(from_host(weights[name]))

    def _trace(self, layers: tuple[int, ...] | None) -> Any:
        """One trace serves all sizes. Without XLA, convolutions go to oneDNN or cuDNN, and no size needs compiling."""

        def forward(images: Tensor) -> list[Tensor]:
            return self.native.interpreter.run(TensorFlowLayers(self.variables, self.graph.batch_norm), images, layers)

        images = tf.TensorSpec((None, None, None, self.graph.input_shape[0]))
        return tf.function(forward, autograph=False).get_concrete_function(images)


def to_host(tensor: Tensor) -> np.ndarray:
    """Copy a tensor out, in the layout of `Graph.tensor_shapes`."""
    array = tensor.numpy()
    return np.ascontiguousarray(array.transpose(3, 2, 0, 1) if array.ndim == 4 else array)


def from_host(array: np.ndarray) -> np.ndarray:
    """Make a copy in TensorFlow's layout. A variable may adopt the memory that it is given."""
    return np.array(array.transpose(2, 3, 1, 0) if array.ndim == 4 else array, np.float32, order="C")
