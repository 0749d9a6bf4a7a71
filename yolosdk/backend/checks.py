"""Checks of shapes, which need no tensor's values."""

from collections.abc import Sequence

from yolosdk.backend.results import Targets
from yolosdk.errors import SpecError, TruthError
from yolosdk.ops import ArrayOps, Claims, Dim, Tensor
from yolosdk.ops.targets import SparseTargets
from yolosdk.ops.truths import CleanTruths, PaddedTruths
from yolosdk.spec import DetectionSpec, Size


def check_heads(
    spec: DetectionSpec, shapes: Sequence[Sequence[Dim]], input_size: Size, channels_last: bool, batch: Dim | None
) -> None:
    if batch is not None and not _fits(shapes[0][:1], (batch,)):
        raise TruthError(f"the truths are for {batch} images, but the heads are for {shapes[0][0]}")
    for index, (found, (channels, rows, columns)) in enumerate(zip(shapes, spec.head_shapes(input_size), strict=True)):
        expected = (shapes[0][0], rows, columns, channels) if channels_last else (shapes[0][0], channels, rows, columns)
        if not _fits(found, expected):
            raise SpecError(
                f"head {index} (stride {spec.heads[index].stride}): expected the shape {expected} for"
                f" {spec.num_classes} classes and an input of {input_size}, found {tuple(found)}: check the order of"
                " the heads, input_size=(height, width) and channels_last"
            )


def check_truths(truths: object) -> PaddedTruths:
    if not isinstance(truths, PaddedTruths):
        raise TruthError(f"expected the result of backend.truths(boxes, classes), but found a {type(truths).__name__}")
    return truths


def check_padded(
    ops: ArrayOps, boxes: Tensor, classes: Tensor, valid: Tensor | None, weights: Tensor | None
) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None]:
    shape = ops.shape(boxes)
    if len(shape) != 3 or not _fits(shape[2:], (4,)):
        raise TruthError(f"boxes have the shape {tuple(shape)}: give [B, M, 4], or a list with [N, 4] for each image")
    for name, field in (("classes", classes), ("valid", valid), ("weights", weights)):
        if field is not None and not any(_fits(ops.shape(field), (*shape[:2], *last)) for last in ((), (1,))):
            raise TruthError(f"{name}: expected the shape {tuple(shape[:2])}, found {tuple(ops.shape(field))}")
    return boxes, classes, valid, weights


def check_targets(
    ops: ArrayOps, targets: Targets, spec: DetectionSpec, input_size: Size, like: Tensor
) -> SparseTargets:
    """Check that targets were built for this loss, and bring them to the device of `like`."""
    if targets.spec is not spec and targets.spec != spec:
        raise SpecError("these targets were built for another spec: pass the same one to build_targets")
    if targets.input_size != input_size:
        raise SpecError(f"these targets were built for an input of {targets.input_size}, not {input_size}")
    truths = CleanTruths(*[ops.asarray(field, like) for field in targets.sparse.truths])
    return SparseTargets(
        truths, tuple([Claims(*[ops.asarray(field, like) for field in each]) for each in targets.claims])
    )


def _fits(found: Sequence[Dim], expected: Sequence[Dim]) -> bool:
    """A length that is unknown while tracing fits any other."""
    return len(found) == len(expected) and all(
        a == b for a, b in zip(found, expected, strict=True) if isinstance(a, int) and isinstance(b, int)
    )
