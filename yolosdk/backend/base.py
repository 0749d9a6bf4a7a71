"""Reorg, targets and loss, as every backend inherits them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, Self

import numpy as np

from yolosdk.backend.checks import check_heads, check_padded, check_targets, check_truths
from yolosdk.backend.contract import BackendConfig, Contract
from yolosdk.backend.numpy_ops import NumpyOps
from yolosdk.backend.results import RegionLoss, Targets
from yolosdk.backend.truths import Truths, check_image_counts, pad_on_host, repair_on_host
from yolosdk.errors import SpecError
from yolosdk.ops import Decoded, DenseTargets, Tensor, reorg
from yolosdk.ops.decode import decode
from yolosdk.ops.loss import loss_backward, loss_forward
from yolosdk.ops.plan import Group, Tables, group_heads, host_tables
from yolosdk.ops.targets import SparseTargets, dense_targets, sparse_targets
from yolosdk.ops.truths import PaddedTruths, pad_truths, stack_truths
from yolosdk.spec import DetectionSpec, ReorgMode, Size, checked_input_size

COMPILE_SECONDS = 15.0
"""About what compiling the loss costs. `auto` compiles once running eagerly has lost as much."""
CACHED_PLANS = 64


def seconds_saved(pairs: int) -> float:
    """Estimate what compiled code saves in one call of the loss that compares so many slots with so many truths."""
    return 1.5e-3 + pairs * 1e-9


class Backend(Contract):
    """One framework on one device. Any number of backends can live in one process.

    A plugin subclasses this and supplies the methods of `Contract`. It overrides `reorg`, `build_targets` or
    `region_loss` only if it has a faster kernel.
    """

    def __init__(self, config: BackendConfig) -> None:
        super().__init__(config)
        self._compiled: dict[Any, Callable[..., Any]] = {}
        self._plans: dict[Any, tuple[tuple[Group, ...], tuple[Tables, ...]]] = {}
        self._seconds_lost = 0.0

    def reorg(
        self,
        x: Tensor,
        stride: int = 2,
        *,
        mode: ReorgMode = "darknet",
        inverse: bool = False,
        channels_last: bool = False,
    ) -> Tensor:
        """Move [B, C, H, W] to [B, C * stride^2, H / stride, W / stride], or back. It is differentiable."""
        return reorg(self.ops, self._tensor(x), stride, mode, inverse, channels_last)

    def truths(
        self, boxes: Any, classes: Any, *, valid: Any = None, weights: Any = None, strict: bool = False
    ) -> Truths:
        """Collect a batch's truths: a list with one array for each image, or padded arrays [B, M, 4] and [B, M].

        Boxes are xyxy in the input's pixels, and `weights` are for mixup. Host arrays, and lists of tensors on the
        CPU, are checked and repaired here, and `strict` turns a repair into an error. Other tensors stay where they
        are: the loss masks out their invalid rows, and counts them.
        """
        if valid is None and isinstance(boxes, list | tuple):
            check_image_counts(boxes, classes, weights)
            if self.device_of(boxes[0]) not in (None, "cpu"):
                return Truths(*stack_truths(self.ops, boxes, classes, weights, self.bucket))
            boxes, classes, weights = [
                None if images is None else [self.to_numpy(each) if self.device_of(each) else each for each in images]
                for images in (boxes, classes, weights)
            ]
            padded = pad_on_host(boxes, classes, weights, self.bucket)
        elif self.device_of(boxes) is not None:
            given = [None if each is None else self._tensor(each, boxes) for each in (boxes, classes, valid, weights)]
            return Truths(*pad_truths(self.ops, *check_padded(self.ops, *given), self.bucket))
        else:
            given = [None if each is None else np.asarray(each) for each in (boxes, classes, valid, weights)]
            padded = pad_truths(NumpyOps(), *check_padded(NumpyOps(), *given), self.bucket)
        host = repair_on_host(padded, strict)
        truths = Truths(*(self.ops.asarray(array) for array in host.truths))
        truths.host = host
        return truths

    def build_targets(
        self,
        spec: DetectionSpec,
        truths: Truths,
        *,
        input_size: Size | int,
        heads: Sequence[Tensor] | None = None,
        channels_last: bool = False,
    ) -> Targets:
        """Assign truths to slots. A spec that assigns by the predictions needs `heads`."""
        size, like = checked_input_size(input_size, spec.stride), self._tensor(check_truths(truths).boxes)
        if not any(head.assignment.needs_predictions for head in spec.heads):
            heads = None
        elif heads is None:
            raise SpecError("this spec assigns truths by the predictions: pass heads= to build_targets")
        else:
            heads = [self.ops.stop_gradient(head) for head in self._heads(spec, heads, size, channels_last, like)]
            like = heads[0]
        groups, tables = self.plan(spec, size, like)
        static, given = (groups, spec.clip_truths, channels_last), self._placed(spec, truths, size, like)
        stage = self._stage(sparse_targets, static, self.config.compile is True and self.can_compile(like))
        return Targets(self, spec, size, stage(tables, given, heads))

    def dense_targets(self, targets: Targets) -> DenseTargets:
        """Serve `Targets.dense`. Filling the arrays is nearly all of the work, so compiling would gain nothing."""
        groups, tables = self.plan(targets.spec, targets.input_size, targets.sparse.truths.fields)
        return self._stage(dense_targets, (groups, targets.spec.layout), False)(tables, targets.sparse)

    def region_loss(
        self,
        spec: DetectionSpec,
        heads: Sequence[Tensor],
        truths: Truths | Targets,
        *,
        input_size: Size | int | None = None,
        seen: int | Tensor | None = None,
        channels_last: bool = False,
    ) -> RegionLoss:
        """Compute the loss of any kind of head, in float32, inside the framework's autodiff.

        Args:
            heads: The raw tensors that enter the head layers, [B, A * (5 + K), H, W], in the spec's order.
            input_size: (height, width). By default, the first head's grid times its stride.
            seen: The images trained on so far, with this batch. If None, the early prior is off.
        """
        ops = self.ops
        batch_like = truths.sparse.truths.fields if isinstance(truths, Targets) else check_truths(truths).boxes
        heads = self._heads(spec, heads, input_size, channels_last, batch_like)
        size = self._input_size(spec, heads, input_size, channels_last)
        given: PaddedTruths | SparseTargets
        if isinstance(truths, Targets):
            given = check_targets(ops, truths, spec, size, heads[0])
        else:
            given = self._placed(spec, truths, size, heads[0])
        groups, tables = self.plan(spec, size, heads[0])
        compiled = self._compiles(tables, batch_like, heads[0])
        forward = self._stage(loss_forward, (groups, spec.clip_truths, channels_last), compiled)
        done = forward(tables, [ops.stop_gradient(head) for head in heads], given, self._seen(spec, seen, heads[0]))
        dtypes = tuple([head.dtype for head in heads])
        backward = self._stage(loss_backward, (dtypes, channels_last), compiled and self.compiles_backward(heads[0]))
        per_image = ops.custom_gradient(heads, done.per_image, done.gradients, backward)
        return RegionLoss(ops.mean(per_image, 0), per_image, done.summary)

    def decode(
        self,
        spec: DetectionSpec,
        heads: Sequence[Tensor],
        *,
        input_size: Size | int | None = None,
        channels_last: bool = False,
    ) -> Decoded:
        """Decode every slot to a box, its objectness and its class probabilities. It is differentiable."""
        heads = self._heads(spec, heads, input_size, channels_last, None)
        groups, tables = self.plan(spec, self._input_size(spec, heads, input_size, channels_last), heads[0])
        return decode(self.ops, groups, channels_last, tables, heads)

    def for_calls(self, calls: int, pairs: int) -> Self:
        """Settle `compile="auto"` for so many calls of the loss, each with so many slots times truths.

        A run that changed to compiled code half way could not be resumed to the same bits.
        """
        if self.config.compile != "auto":
            return self
        return type(self)(replace(self.config, compile=calls * seconds_saved(pairs) > COMPILE_SECONDS))

    def plan(self, spec: DetectionSpec, size: Size, like: Tensor) -> tuple[tuple[Group, ...], tuple[Tables, ...]]:
        """Give the groups of heads, and their constants on the device of `like`."""
        key = (spec, size, self.device_of(like))
        plan = self._plans.get(key)
        if plan is None:
            groups, on_host = _host_plan(spec, size)
            plan = groups, tuple(Tables(*(self.ops.asarray(array, like) for array in each)) for each in on_host)
            if len(self._plans) >= CACHED_PLANS:
                self._plans.clear()
            # A traced constant must not outlive its trace.
            if key[2] != "traced":
                self._plans[key] = plan
        return plan

    def _stage(self, function: Callable[..., Any], static: tuple[Any, ...], compiled: bool) -> Callable[..., Any]:
        """Bind a function of `ops` to the arguments that are not tensors."""
        bound: Callable[..., Any] = partial(function, self.ops, *static)
        if compiled:
            key = (function, static)
            bound = self._compiled.get(key) or self._compiled.setdefault(key, self.compile(bound))

        def run(*tensors: Any) -> Any:
            with self.without_autodiff():
                return bound(*tensors)

        return run

    def _compiles(self, tables: Sequence[Tables], truths: Tensor, like: Tensor) -> bool:
        if self.config.compile is False or not self.can_compile(like):
            return False
        if self.config.compile == "auto" and self._seconds_lost < COMPILE_SECONDS:
            sizes = [sum(self.ops.shape(table.slots)[2] for table in tables), *self.ops.shape(truths)]
            self._seconds_lost += seconds_saved(math.prod(n for n in sizes if isinstance(n, int)) // 4)
            return False
        return True

    def _tensor(self, x: Any, like: Tensor | None = None) -> Tensor:
        if self.device_of(x) is None:
            return self.ops.asarray(np.asarray(x), like)
        return x if like is None else self.ops.asarray(x, like)

    def _heads(
        self,
        spec: DetectionSpec,
        heads: Sequence[Tensor],
        input_size: Size | int | None,
        channels_last: bool,
        truths: Tensor | None,
    ) -> list[Tensor]:
        tensors = [self._tensor(head) for head in (heads if isinstance(heads, list | tuple) else [heads])]
        if len(tensors) != len(spec.heads):
            raise SpecError(f"the spec has {len(spec.heads)} heads, but {len(tensors)} tensors were given")
        size = self._input_size(spec, tensors, input_size, channels_last)
        batch = None if truths is None else self.ops.shape(truths)[0]
        check_heads(spec, [self.ops.shape(head) for head in tensors], size, channels_last, batch)
        return tensors

    def _input_size(
        self, spec: DetectionSpec, heads: Sequence[Tensor], given: Size | int | None, channels_last: bool
    ) -> Size:
        if given is None:
            shape = self.ops.shape(heads[0])
            given = tuple([cells * spec.heads[0].stride for cells in (shape[1:3] if channels_last else shape[2:])])
        return checked_input_size(given, spec.stride)

    def _placed(self, spec: DetectionSpec, truths: Truths, size: Size, like: Tensor) -> PaddedTruths:
        if self.device_of(like) != "traced" and (host := getattr(truths, "host", None)) is not None:
            host.against(spec, size)
        return PaddedTruths(*[self.ops.stop_gradient(self._tensor(field, like)) for field in truths])

    def _seen(self, spec: DetectionSpec, seen: int | Tensor | None, like: Tensor) -> Tensor | None:
        ends = [head.loss.early_prior.until_seen for head in spec.heads if head.loss.early_prior]
        if seen is None or not ends:
            return None
        if self.device_of(seen) is not None:
            return self.ops.reshape(self.ops.astype(self._tensor(seen, like), self.ops.float32), (1,))
        return self.ops.full((1,), float(seen), like) if seen < max(ends) else None


@lru_cache(CACHED_PLANS)
def _host_plan(spec: DetectionSpec, size: Size) -> tuple[tuple[Group, ...], list[Tables]]:
    groups = group_heads(spec)
    return groups, [host_tables(spec, group, size) for group in groups]
