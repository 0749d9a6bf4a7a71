"""From a model's spec to a cfg: inference exactly, and training by the nearest keys of AlexeyAB's fork."""

from typing import NamedTuple

from yolosdk.errors import CfgError
from yolosdk.spec.cfg.layers import REORG_MODES
from yolosdk.spec.cfg.reader import parse_cfg
from yolosdk.spec.cfg.sections import NOTE, section_text
from yolosdk.spec.cfg.settings import GREEDY_EXPONENT, HEAD_KEYS, INTEGER_KEYS, NUMBER_KEYS
from yolosdk.spec.graph import BatchNorm, Shape
from yolosdk.spec.head import BoxCoding, Head
from yolosdk.spec.layers import (
    Connected,
    Convolution,
    Dropout,
    Layer,
    MaxPool,
    Multiply,
    Reorg,
    Route,
    Shortcut,
    Upsample,
)
from yolosdk.spec.model import ModelSpec, Suppression
from yolosdk.spec.schedule import CfgTraining

Keys = dict[str, object]
_OVERLAP_WEIGHT = 0.07
"""YOLOv4's. Darknet's overlap rule has other units than the true derivative, so that one's weight does not carry."""
_COUNTER_UNIT = 1_000_000


class CfgText(NamedTuple):
    text: str
    gaps: list[str]
    """How Darknet's results will differ from ours."""


def cfg_text(spec: ModelSpec, *, normalises_itself: bool = False) -> CfgText:
    """Raise if no cfg gives the spec's boxes. A cfg has no mean and std: the graph's first layer has to apply them."""
    notes, shapes = _notes(spec), spec.graph.shapes()
    net = _net(spec) | {NOTE + name: value for name, value in notes.items()}
    sections = [section_text("net", net | {f"{NOTE}normalises_itself": normalises_itself or None})]
    heads = dict(zip(spec.graph.outputs, spec.detection.heads, strict=True))
    for index, layer in enumerate(spec.graph.layers):
        name, keys = _head(spec, heads[index]) if index in heads else _layer(layer, index, shapes)
        training = {"stopbackward": layer.stop_backward or None, "learning_rate": _unless(layer.rate_scale, 1)}
        sections.append(section_text(name, keys | training))
    text = "\n".join(sections)
    parse_cfg(text, "the cfg for this model", quiet=True)
    return CfgText(text, _gaps(spec, notes))


def _notes(spec: ModelSpec) -> Keys:
    """The settings of inference for which Darknet has no key, where they differ from what it does."""
    notes: Keys = {name: value for name, value in spec.suppression if value != getattr(Suppression(), name)}
    if spec.detection.heads[-1].class_activation == "logistic":
        notes.pop("distance_exponent", None)
    if spec.preprocessing.interpolation != "aligned":
        notes["interpolation"] = spec.preprocessing.interpolation
    if spec.graph.batch_norm.epsilon != BatchNorm().epsilon:
        notes["epsilon"] = spec.graph.batch_norm.epsilon
    return notes


def _gaps(spec: ModelSpec, notes: Keys) -> list[str]:
    parts = {"interpolation": "resize", "epsilon": "batch norm"}
    gaps = [f"a cfg has no key for the {parts.get(name, 'NMS')} setting {name}={notes[name]}" for name in notes]
    shapes = spec.graph.shapes()
    for index, layer in enumerate(spec.graph.layers):
        if isinstance(layer, Shortcut):
            samples = any(shapes[source][1:] != shapes[index][1:] for source in layer.sources)
            if samples or (layer.alpha, layer.beta) != (1, 1):
                gaps.append(f"only pjreddie's Darknet computes the shortcut of layer {index}")
    if spec.dialect == "pjreddie" and any(head.coding != BoxCoding() for head in spec.detection.heads):
        gaps.append("pjreddie's Darknet disregards scale_x_y and new_coords: run it in AlexeyAB's, or in OpenCV")
    return gaps


def _net(spec: ModelSpec) -> Keys:
    training, usual = spec.training, CfgTraining()
    always = ("batch", "subdivisions", "max_batches", "learning_rate", "momentum", "decay")
    return {
        "width": spec.input_size[1],
        "height": spec.input_size[0],
        "channels": spec.channels,
        "letter_box": spec.preprocessing.fit == "letterbox" or None,
        **{key: _unless(getattr(training, key), getattr(usual, key)) for key in (*INTEGER_KEYS, *NUMBER_KEYS)},
        **{key: getattr(training, key) for key in (*always, "policy")},
        **{key: getattr(training, key) or None for key in ("steps", "scales", "mosaic", "mixup")},
        "flip": _unless(training.flip, True),
    }


def _layer(layer: Layer, index: int, shapes: dict[int, Shape]) -> tuple[str, Keys]:
    def relative(sources: tuple[int, ...]) -> list[int]:
        return [source - index for source in sources]

    match layer:
        case Convolution():
            return "convolutional", _convolution(layer, index)
        case Connected():
            norm = layer.batch_norm or None
            return "connected", {"batch_normalize": norm, "output": layer.filters, "activation": layer.activation}
        case MaxPool():
            padding = _unless(layer.padding, layer.size - 1)
            return "maxpool", {"size": layer.size, **_strides(layer.stride), "padding": padding}
        case Route():
            parts = {"groups": layer.groups, "group_id": layer.group_id} if layer.groups > 1 else {}
            return "route", {"layers": relative(layer.sources), **parts}
        case Shortcut():
            return "shortcut", {
                "from": relative(layer.sources),
                "activation": layer.activation,
                "alpha": _unless(layer.alpha, 1),
                "beta": _unless(layer.beta, 1),
                "weights_type": _unless(layer.weights, "none"),
                "weights_normalization": _unless(layer.normalization, "none"),
            }
        case Upsample():
            return "upsample", {"stride": layer.stride, "scale": _unless(layer.scale, 1)}
        case Reorg():
            for (name, inverse), mode in REORG_MODES.items():
                if (inverse, mode) == (layer.inverse, layer.mode):
                    return name, {"stride": layer.stride, "reverse": inverse or None}
            raise CfgError(f"layer {index}: Darknet has no reorg in the order {layer.mode}")
        case Dropout():
            return "dropout", {"probability": layer.probability}
        case Multiply():
            factor, name = shapes[index - 1], "scale_channels" if shapes[index - 1] != shapes[index] else "sam"
            by_pixel = name == "scale_channels" and factor != (shapes[index].channels, 1, 1)
            return name, {"from": relative(layer.sources), "scale_wh": by_pixel or None, "activation": layer.activation}
    return layer.kind, {}


def _convolution(layer: Convolution, index: int) -> Keys:
    padding, rest = divmod(layer.padding, layer.dilation)
    if rest or (layer.size == 1 and layer.dilation > 1 and padding):
        raise CfgError(f"layer {index}: Darknet has no padding of {layer.padding} with a dilation of {layer.dilation}")
    return {
        "batch_normalize": layer.batch_norm or None,
        "filters": layer.filters,
        "size": layer.size,
        **_strides(layer.stride),
        **({"pad": 1} if padding == layer.size // 2 else {"padding": padding}),
        "groups": _unless(layer.groups, 1),
        "dilation": _unless(layer.dilation, 1),
        "share_index": layer.shares,
        "activation": layer.activation,
    }


def _strides(stride: tuple[int, int]) -> Keys:
    return {"stride": stride[0]} if stride[0] == stride[1] else {"stride_y": stride[0], "stride_x": stride[1]}


def _head(spec: ModelSpec, head: Head) -> tuple[str, Keys]:
    """Logistic classes always make a `[yolo]`, since the forks disagree about a `[region]` without softmax."""
    common = {"classes": spec.detection.num_classes, **{key: getattr(spec.training, key) for key in HEAD_KEYS}}
    common["resize"] = _unless(spec.training.resize, 1)
    if head.class_activation == "logistic":
        return "yolo", _yolo(head) | common | _nms(spec.suppression)
    if head.coding != BoxCoding():
        raise CfgError(
            f"Darknet has no head with {head.class_activation} classes and scale_x_y={head.coding.scale_x_y}"
        )
    return "region", _region(head) | common


def _yolo(head: Head) -> Keys:
    box, objectness, balance = head.loss.box, head.loss.objectness, head.loss.balance
    is_overlap = box.form != "coordinates"
    return {
        "mask": head.anchors.mask,
        "anchors": head.anchors.sizes_px,
        "num": len(head.anchors.sizes_px),
        "scale_x_y": _unless(head.coding.scale_x_y, 1),
        "new_coords": head.coding.new_coords or None,
        "ignore_thresh": _threshold(head.assignment.ignore_iou),
        "truth_thresh": _threshold(head.assignment.truth_iou),
        "iou_thresh": head.assignment.extra_anchor_iou,
        "iou_loss": box.form if is_overlap else None,
        "iou_normalizer": _OVERLAP_WEIGHT if is_overlap and box.overlap_gradient == "exact" else box.weight,
        "max_delta": box.max_delta,
        "obj_normalizer": _unless(objectness.negative_weight, 1),
        "objectness_smooth": objectness.target == "overlap" or None,
        "label_smooth_eps": 2 * head.loss.classes.smoothing or None,
        "counters_per_class": balance and [max(1, round(_COUNTER_UNIT / factor)) for factor in balance.factors],
        "cls_normalizer": balance and balance.first_claim_factor,
    }


def _region(head: Head) -> Keys:
    loss = head.loss
    return {
        "anchors": [side / head.stride for anchor in head.anchors.own_px for side in anchor],
        "num": len(head.anchors.mask),
        "coords": 4,
        "softmax": head.class_activation == "softmax",
        "bias_match": head.assignment.match_on == "anchors",
        "rescore": loss.objectness.target == "iou",
        "thresh": _threshold(head.assignment.ignore_iou),
        "coord_scale": loss.box.weight,
        "object_scale": loss.objectness.positive_weight,
        "noobject_scale": loss.objectness.negative_weight,
        "class_scale": loss.classes.weight,
    }


def _nms(suppression: Suppression) -> Keys:
    exponent = suppression.distance_exponent
    if exponent is None:
        return {}
    return {"nms_kind": "greedynms" if exponent == GREEDY_EXPONENT else "diounms", "beta_nms": exponent}


def _threshold(iou: float | None) -> float:
    return 1 if iou is None else iou


def _unless(value: object, default: object) -> object:
    return None if value == default else value
