"""The keys of a cfg that describe neither layers nor heads: preprocessing, NMS and training."""

from typing import Any, get_args

from yolosdk.spec.cfg.keys import unsupported_training
from yolosdk.spec.cfg.sections import NOTE, Section
from yolosdk.spec.dialects import Dialect
from yolosdk.spec.model import Preprocessing, Suppression
from yolosdk.spec.schedule import CfgTraining, Policy

GREEDY_EXPONENT = 0.6
"""`nms_kind=greedynms` is not plain NMS: it has a distance term with this exponent."""
INTEGER_KEYS = ("batch", "subdivisions", "max_batches", "burn_in", "step", "sgdr_cycle", "sgdr_mult")
NUMBER_KEYS = ("learning_rate", "learning_rate_min", "momentum", "decay", "power", "scale", "gamma", "hue",
               "saturation", "exposure")  # fmt: skip
HEAD_KEYS = ("jitter", "resize", "random")
"""With the two lists above: the fields of `CfgTraining` that are the cfg's keys of the same name."""


def read_preprocessing(net: Section, dialect: Dialect) -> Preprocessing:
    preprocessing = dialect.preprocessing
    if net.flag("letter_box") and dialect.name != "opencv":
        preprocessing = preprocessing.replace(fit="letterbox")
    if net.flag(f"{NOTE}normalises_itself"):
        preprocessing = preprocessing.replace(mean=(0, 0, 0), std=(1, 1, 1))
    known = get_args(Preprocessing.model_fields["interpolation"].annotation)
    return preprocessing.replace(interpolation=net.choice(f"{NOTE}interpolation", preprocessing.interpolation, known))


def read_suppression(net: Section, head: Section, dialect: Dialect) -> Suppression:
    exponent = None
    if head.name == "yolo":
        exponents = {"default": None, "greedynms": GREEDY_EXPONENT, "diounms": head.number("beta_nms", 0.6)}
        exponent = exponents[head.choice("nms_kind", "default", exponents)]
    with head.blamed():
        usual = dialect.suppression.replace(distance_exponent=None if dialect.name == "opencv" else exponent)
    with net.blamed():
        return usual.replace(**{name: net.number(NOTE + name, value) for name, value in usual})


def read_training(sections: list[Section], head: Section, dialect: Dialect) -> CfgTraining:
    net = sections[0]
    unsupported = [setting for section in sections for setting in unsupported_training(section)]
    for section in sections[1:]:
        if section.integer("stopbackward", 0) > 1 and dialect.extended:  # Frozen for that many updates only.
            unsupported.append(f"stopbackward={section.integer('stopbackward', 0)}")
    fields: dict[str, Any] = {key: net.integer(key, 0) for key in INTEGER_KEYS if net.has(key)}
    fields |= {key: net.number(key, 0) for key in NUMBER_KEYS if net.has(key)}
    for key in ("saturation", "exposure"):
        if fields.get(key) == 0:
            unsupported.append(f"{key}={fields.pop(key):g}")
    mixing = net.integer("mixup", 0)
    mosaic = net.flag("mosaic") or mixing == 3
    if mixing not in (0, 1, 3):
        unsupported.append(f"mixup={mixing}")
    with net.blamed():
        training = CfgTraining(
            **fields,
            **_policy(net),
            **dialect.training,
            flip=net.flag("flip", True),
            mosaic=mosaic,
            mixup=mixing == 1 and not mosaic,
            unsupported=tuple(dict.fromkeys(unsupported)),
        )
    with head.blamed():
        return training.replace(**{key: head.number(key, 0) for key in HEAD_KEYS if head.has(key)})


def _policy(net: Section) -> dict[str, Any]:
    policy = net.choice("policy", "constant", get_args(Policy))
    steps, scales = net.integers("steps"), net.numbers("scales")
    if policy != "steps":
        return {"policy": policy}
    if not steps or len(scales) < len(steps):
        raise net.error("policy", f"found {len(steps)} steps and {len(scales)} scales: give a scale for each step")
    return {"policy": policy, "steps": steps, "scales": scales[: len(steps)]}
