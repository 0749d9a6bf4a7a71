"""From a cfg's text to a model's spec."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from pydantic import ValidationError

from yolosdk.errors import CfgError, SpecError
from yolosdk.files import MIB, StrPath, read_text
from yolosdk.spec.base import explain
from yolosdk.spec.cfg import keys
from yolosdk.spec.cfg.heads import DEFAULT_CLASSES, coarse_anchors_first, read_head
from yolosdk.spec.cfg.layers import layer_strides, read_layer, refuse_section
from yolosdk.spec.cfg.sections import NOTE, Section, give_remarks, split_sections
from yolosdk.spec.cfg.settings import read_preprocessing, read_suppression, read_training
from yolosdk.spec.detection import DetectionSpec, checked_input_size
from yolosdk.spec.dialects import Dialect, find_dialect
from yolosdk.spec.graph import Graph, LayerError
from yolosdk.spec.head import Head
from yolosdk.spec.layers import Layer, Output
from yolosdk.spec.model import ModelSpec

MAX_CFG_BYTES = 2 * MIB


class NoHeadError(CfgError):
    """The cfg describes a network, but no detector."""

    def __init__(self, source: str) -> None:
        super().__init__(source)
        self.source = source

    def __str__(self) -> str:
        return (
            f"{self.source}: there is no [yolo] or [region] section, so this is no detector: "
            "to use a classifier as a backbone, give its .weights file as the weights of a detector"
        )


def read_cfg(path: StrPath, *, dialect: str | None = None) -> ModelSpec:
    return parse_cfg(read_text(path, CfgError, max_bytes=MAX_CFG_BYTES), str(path), dialect=dialect)


def read_graph(path: StrPath, *, dialect: str | None = None) -> Graph:
    """Read the layers of a cfg, which need not have a head."""
    text = read_text(path, CfgError, max_bytes=MAX_CFG_BYTES)
    return _graph(_sections(text, str(path), dialect), find_dialect(dialect))


def parse_cfg(text: str, source: str, *, dialect: str | None = None, quiet: bool = False) -> ModelSpec:
    """`source` names the text in messages."""
    chosen, sections = find_dialect(dialect), _sections(text, source, dialect)
    net, graph = sections[0], _graph(sections, chosen)
    if not isinstance(graph.layers[graph.outputs[0]], Output):
        raise NoHeadError(source)
    head_sections = [sections[index + 1] for index in graph.outputs]
    classes, heads = _classes(head_sections), _heads(sections, graph, chosen)
    # Darknet uses the last head's NMS and augmentation keys. The others' are checked, and count for nothing.
    for section in head_sections:
        suppression = read_suppression(net, section, chosen)
        section.asked.update(("jitter", "resize", "random"))
    with head_sections[-1].blamed():
        detection = DetectionSpec(num_classes=classes, heads=tuple(heads), layout=chosen.layout)
    with _layers_blamed(sections):
        spec = ModelSpec(
            graph=graph,
            detection=detection,
            preprocessing=read_preprocessing(net, chosen),
            suppression=suppression,
            training=read_training(sections, head_sections[-1], chosen),
            dialect=chosen.name,
        )
    if not quiet:
        keys.remark_on_unknown_keys(sections)
        give_remarks(sections)
    return spec


def _sections(text: str, source: str, dialect: str | None) -> list[Section]:
    chosen, sections = find_dialect(dialect), split_sections(text, source)
    if sections[-1].name == "cost":  # Older classifiers end with their loss.
        sections.pop()
    for section in reversed(sections[1:]):  # The last section says best what kind of model it is.
        refuse_section(section)
    for section in sections:
        keys.refuse_keys(section)
        if not chosen.extended:
            keys.drop_extensions(section, chosen.name)
    if dialect is not None:  # Whoever names a dialect wants that program's results, and it reads no comments.
        net = sections[0]
        kept = f"{NOTE}normalises_itself"
        net.entries = {key: entry for key, entry in net.entries.items() if key == kept or not key.startswith(NOTE)}
    return sections


def _graph(sections: list[Section], dialect: Dialect) -> Graph:
    net, *rest = sections
    if not rest:
        raise net.error(None, "no layer follows: check that the file is whole")
    for key in ("channels", "height", "width"):
        net.require(key)
    shape = net.integer("channels", 0, 1), net.integer("height", 0, 1), net.integer("width", 0, 1)
    layers = tuple(read_layer(section, index, dialect) for index, section in enumerate(rest))
    _check_input_size(net, layers, shape[1:])
    with net.blamed():
        norm = dialect.batch_norm.replace(epsilon=net.number(f"{NOTE}epsilon", dialect.batch_norm.epsilon))
    with _layers_blamed(sections):
        graph = Graph(input_shape=shape, layers=layers, batch_norm=norm)
    for index, section in enumerate(rest):
        for source in graph.inputs_of(index):
            if source >= 0 and isinstance(layers[source], Output):
                raise section.error(None, f"reading the head at layer {source} is not supported: route around it")
    return graph


def _check_input_size(net: Section, layers: Sequence[Layer], size: tuple[int, int]) -> None:
    """Refuse a size that the heads cannot use, before some route fails with a less helpful message."""
    pairs = zip(layers, layer_strides(layers), strict=True)
    stride = math.lcm(*(stride.numerator for layer, stride in pairs if isinstance(layer, Output)))
    for key, sides in (("width", (stride, size[1])), ("height", (size[0], stride))):
        try:
            checked_input_size(sides, stride)
        except SpecError as cause:
            raise net.error(key, str(cause)) from None


def _classes(heads: list[Section]) -> int:
    classes = heads[0].integer("classes", DEFAULT_CLASSES, 1)
    for section in heads:
        if section.integer("classes", DEFAULT_CLASSES, 1) != classes:
            raise section.error("classes", f"the head at line {heads[0].line} has {classes}: give all the same number")
    return classes


def _heads(sections: list[Section], graph: Graph, dialect: Dialect) -> list[Head]:
    shapes, heads = graph.shapes(), []
    for index in graph.outputs:
        section, before, found = sections[index + 1], sections[index], shapes[index]
        stride = shapes[-1].width // found.width
        if (found.height * stride, found.width * stride) != shapes[-1][1:]:
            raise section.error(
                None,
                f"its input, {found}, does not divide the image, {shapes[-1]}, into square cells: check the padding",
            )
        head = read_head(section, stride, dialect)
        anchors, classes = len(head.anchors.mask), section.integer("classes", DEFAULT_CLASSES)
        expected = anchors * (5 + classes)
        if found.channels != expected:
            raise (before if "filters" in before.entries else section).error(
                "filters",
                f"expected {expected} filters, found {found.channels}: the [{section.name}] at line {section.line} has "
                f"{anchors} anchors x (5 + {classes} classes), so set filters={expected} in the layer before it",
            )
        heads.append(head)
    return coarse_anchors_first(heads) if dialect.layout.head_order == "coarse_first" else heads


@contextmanager
def _layers_blamed(sections: list[Section]) -> Iterator[None]:
    try:
        yield
    except ValidationError as cause:
        inner = cause.errors()[0].get("ctx", {}).get("error")
        if isinstance(inner, LayerError):
            raise sections[inner.index + 1].error(None, str(inner)) from None
        raise sections[0].error(None, explain(cause)) from None
