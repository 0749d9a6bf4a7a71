"""The network as the train step runs it, which differs from Gluon's training mode in two ways.

Dropout takes its masks as inputs, so that it needs no global seed. Batch norm only reports each batch's statistics,
because MXNet would put the biased variance in the running one, and would keep another copy on each device.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from yolosdk.ops import Tensor
from yolosdk.spec import STATISTICS, BatchNorm, Connected, Convolution, Graph
from yolosdk_mxnet.framework import NDArray, gluon, mx
from yolosdk_mxnet.layers import MxnetLayers
from yolosdk_mxnet.network import Darknet, GraphBlock


def layers_run(graph: Graph) -> range:
    return range(max(graph.outputs) + 1)


def batch_norms(graph: Graph) -> dict[int, int]:
    """Give each layer that has a batch norm, and the layer that owns its tensors."""
    return {
        index: layer.shares if isinstance(layer, Convolution) and layer.shares is not None else index
        for index in layers_run(graph)
        if isinstance(layer := graph.layers[index], Convolution | Connected) and layer.batch_norm
    }


class TrainingBlock(GraphBlock):
    """Shares the parameters of `network`. The batch norms of the layers in `measured` use the batch."""

    def __init__(self, network: Darknet, measured: Sequence[int], contexts: Sequence[mx.Context]) -> None:
        super().__init__(prefix="", params=network.params)
        self._graph, self._interpreter, self._measured = network.graph, network.interpreter, measured
        for name in network.params:
            setattr(self, name, self.params.get(name))
        self._reports = gluon.ParameterDict()
        for index in measured:
            shape = network.params[f"{batch_norms(network.graph)[index]}.mean"].shape
            for name in (_report(index, role) for role in STATISTICS):
                setattr(self, name, self._reports.get(name, shape=shape, init="zeros", differentiable=False))
        self._reports.initialize(ctx=list(contexts))
        self.params.update(self._reports)
        self.hybridize(static_alloc=True)

    def statistic(self, index: int, role: str, context: mx.Context) -> NDArray:
        """Give the mean or the variance that a layer saw in the last forward and backward pass."""
        return self._reports[_report(index, role)].data(context)

    def hybrid_forward(self, F: Any, images: Any, *masks: Any, **tensors: Any) -> list[Any]:
        uses = (index if index in self._measured else None for index in batch_norms(self._graph))
        return self._interpreter.run(_TrainingLayers(F, tensors, self._graph.batch_norm, uses, iter(masks)), images)


class _TrainingLayers(MxnetLayers):
    def __init__(
        self,
        F: Any,
        tensors: Mapping[str, Tensor],
        norm: BatchNorm,
        uses: Iterator[int | None],
        masks: Iterator[Tensor],
    ) -> None:
        super().__init__(F, tensors, norm)
        self._uses, self._masks = uses, masks

    def normalised(self, index: int, x: Tensor, **changes: Any) -> Tensor:
        use = next(self._uses)
        if use is None:
            return super().normalised(index, x, use_global_stats=True)
        mean, variance = [self._tensors[_report(use, role)] for role in STATISTICS]
        return super().normalised(index, x, moving_mean=mean, moving_var=variance, momentum=0)

    def dropout(self, index: int, probability: float, x: Tensor) -> Tensor:
        return self._F.elemwise_mul(x, next(self._masks))


def _report(index: int, role: str) -> str:
    return f"{index}.batch_{role}"
