"""GluonCV's yolo3_darknet53 and yolo3_mobilenet1.0, from their `.params` files and without MXNet.

`save_parameters` and the model zoo name a tensor by its path, as in `yolo_blocks.0.tip.1.gamma`. `export` and the
older `save_params` use its prefix, as in `arg:yolov30_yolodetectionblockv30_batchnorm5_gamma`. Either gives a
tensor's place, and in the order of their places the tensors of a role are those of the architecture.
"""

import re
from collections import defaultdict

import numpy as np

from yolosdk.errors import SpecError, WeightsError
from yolosdk.files import StrPath
from yolosdk.formats.mxnet_arrays import read_mxnet_arrays
from yolosdk.formats.stored import StoredModel
from yolosdk.formats.tensors import checked_weights
from yolosdk.spec import ModelSpec, Preprocessing, split_name

Place = tuple[int, ...]
Named = tuple[str, np.ndarray]

ARCHITECTURES = {75: "yolo3_darknet53", 50: "yolo3_mobilenet1.0"}
"""By the number of convolutions."""
HEADS = 3
ROLES = {
    "weight": "weight", "bias": "bias", "beta": "bias", "gamma": "scale", "running_mean": "mean",
    "running_var": "variance", "moving_mean": "mean", "moving_var": "variance", "anchors": "anchors",
}  # fmt: skip
_LAYER = r"_(?:conv|(?:sync)?batchnorm)(\d+)"
PLACES: tuple[tuple[str, str, Place], ...] = (
    # By path, by prefix, and what follows a head's number in the place. The backbone comes before all heads.
    (r"stages\.(\d+(?:\.\w+)*)", rf".*(?:darknetv3|mobilenet)\d*{_LAYER}", ()),
    (r"yolo_blocks\.(\d+)\.body\.(\d+)\.\d", rf".*yolodetectionblockv3(\d+){_LAYER}", (0,)),
    (r"yolo_blocks\.(\d+)\.tip\.\d", r"(?!)", (1,)),
    (r"yolo_outputs\.(\d+)(?:\.prediction)?", r".*yolooutputv3(\d+)(?:_conv\d+)?", (2,)),
    (r"transitions\.(\d+)\.\d", rf".*yolov3\d*{_LAYER}", (3,)),
)
MAX_NAME = 256


def read_gluoncv(path: StrPath) -> StoredModel:
    """Read the weights, anchors and class count, and an export's normalisation. The file holds no class names."""
    arrays, by_role, constants = read_mxnet_arrays(path), defaultdict(list), {}
    for name, array in arrays.items():
        if constant := re.search(r"(offsets|offset_\d+|init_mean|init_scale)$", name):
            constants[constant[1]] = array
        else:
            role, place = _role_and_place(name, path)
            by_role[role].append((place, name))
    ordered = {role: [(name, arrays[name]) for _, name in sorted(found)] for role, found in by_role.items()}
    spec = _spec(ordered, path)
    if "init_mean" in constants and "init_scale" in constants:
        spec = spec.replace(preprocessing=_normalised(spec, constants["init_mean"], constants["init_scale"], path))

    weights, shapes = {}, spec.graph.tensor_shapes()
    for role in ("weight", "bias", "scale", "mean", "variance"):
        names, found = [name for name in shapes if split_name(name)[1] == role], ordered.get(role, [])
        if len(found) != len(names):
            raise _foreign(path, f"expected {len(names)} tensors of the role {role}, found {len(found)}")
        for name, (own_name, array) in zip(names, found, strict=True):
            if array.shape != shapes[name]:
                raise _foreign(path, f"{own_name}: expected the shape {shapes[name]}, found {array.shape}")
            weights[name] = array
    return StoredModel(spec, checked_weights(spec.graph, weights, str(path)), source=str(path))


def _role_and_place(name: str, path: StrPath) -> tuple[str, Place]:
    plain = re.sub(r"_anchor_\d+$", "_anchors", re.sub(r"^(arg|aux):", "", name))
    parts = re.fullmatch(rf"(.*?)[._]({'|'.join(ROLES)})", plain) if len(name) <= MAX_NAME else None
    for by_path, by_prefix, part in PLACES if parts else ():
        assert parts is not None
        if match := re.fullmatch(by_path, parts[1]) or re.fullmatch(by_prefix, parts[1]):
            first, *rest = map(int, re.findall(r"\d+", ".".join(match.groups())))
            return ROLES[parts[2]], (first, *part, *rest) if part else (-1, first, *rest)
    raise _foreign(path, f"the tensor {name[:MAX_NAME]!r} has no place in them")


def _spec(ordered: dict[str, list[Named]], path: StrPath) -> ModelSpec:
    kernels, anchors = ordered.get("weight", []), [array for _, array in ordered.get("anchors", [])]
    if len(kernels) not in ARCHITECTURES:
        raise _foreign(path, f"expected {' or '.join(map(str, ARCHITECTURES))} convolutions, found {len(kernels)}")
    if len(anchors) != HEADS or len({own.shape for own in anchors}) > 1 or anchors[0].shape[-1:] != (2,):
        raise _foreign(path, f"expected {HEADS} equal sets of anchors, found {[own.shape for own in anchors]}")
    name, last = kernels[-1]
    fields, surplus = divmod(len(last) if last.ndim else 0, anchors[0].size // 2)
    if surplus or fields <= 5:
        raise _foreign(path, f"{name}: the shape {last.shape} fits no class count with {anchors[0].size // 2} anchors")
    # GluonCV's heads run from coarse to fine.
    sizes = np.concatenate([own.reshape(-1, 2) for own in reversed(anchors)]).tolist()
    try:
        return ModelSpec.preset(ARCHITECTURES[len(kernels)], num_classes=fields - 5, anchors=sizes)
    except SpecError as problem:
        raise WeightsError(f"{path}: {problem}") from None


def _normalised(spec: ModelSpec, mean: np.ndarray, scale: np.ndarray, path: StrPath) -> Preprocessing:
    """Take over what `export_block` subtracts from pixels of 0 to 255, and divides them by."""
    if (mean.size, scale.size) != (3, 3) or not (
        np.isfinite([mean.ravel(), scale.ravel()]).all() and scale.min() > 1e-3
    ):
        raise WeightsError(f"{path}: init_mean and init_scale are not three means and scales: export the model again")
    # To float32's precision, so that GluonCV's defaults come back as they are written.
    shares = [tuple(float(f"{value / 255:.6g}") for value in each.ravel().tolist()) for each in (mean, scale)]
    return spec.preprocessing.replace(mean=shares[0], std=shares[1])


def _foreign(path: StrPath, problem: str) -> WeightsError:
    return WeightsError(
        f"{path}: only GluonCV's {' and '.join(ARCHITECTURES.values())} can be read, but {problem}: give the .params"
        " file of such a detector, saved before any fusion or quantisation"
    )
