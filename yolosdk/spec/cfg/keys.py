"""The sections and keys that the reader does not turn into a spec, and what becomes of each."""

from yolosdk.errors import suggest
from yolosdk.spec.cfg.sections import MAX_WARNINGS, NOTE, Section


def _neutral(zero: str, **others: str) -> dict[str, str]:
    return {**dict.fromkeys(zero.split(), "0"), **others}


REFUSED_SECTIONS = {
    "detection": "YOLOv1", "local": "YOLOv1", "Gaussian_yolo": "Gaussian YOLO",
    **dict.fromkeys(("rnn", "gru", "lstm", "crnn", "conv_lstm", "history"), "recurrent networks"),
    **dict.fromkeys(("implicit", "implicit_add", "implicit_mul"), "YOLOR"),
    **dict.fromkeys(("crop", "cost", "lrn", "normalization", "batchnorm", "activation", "local_avgpool", "logistic",
                     "l2norm", "deconvolutional", "deconv", "iseg", "contrastive", "empty", "silence"), "other models"),
}  # fmt: skip
"""What Darknet uses each for."""

EVERY_LAYER = "*"

CHANGE_OUTPUTS = {
    EVERY_LAYER: _neutral("dontload dontloadscales dontsave numload"),
    "net": _neutral("track", time_steps="1"),
    "convolutional": _neutral("antialiasing binary xnor bin_output flipped coordconv sway rotate stretch stretch_sway"),
    "maxpool": _neutral("antialiasing maxpool_depth maxpool_zero_nonmax"),
    "reorg": _neutral("flatten extra"),
    "softmax": _neutral("spatial", groups="1", temperature="1", tree=""),
    "yolo": _neutral("", map="", embedding_layer=""),
    "region": _neutral("background classfix", coords="4", tree="", map=""),
}
"""Keys that are refused, each with the one value at which it does nothing."""

CHANGE_LOSS = {
    "yolo": _neutral("focal_loss", delta_normalizer="1", iou_thresh_kind="iou"),
    "region": _neutral("focal_loss"),
}
"""Likewise."""

CHANGE_TRAINING = {
    EVERY_LAYER: _neutral("onlyforward dont_update burnin_update train_only_bn clip smooth"),
    "net": _neutral(
        "adam blur gaussian_noise cutmix mosaic_bound ema_alpha adversarial_lr attention contrastive unsupervised "
        "dynamic_minibatch weights_reject_freq equidistant_point badlabels_rejection_percentage "
        "num_sigmas_reject_badlabels clip"
    ),
    "convolutional": _neutral("assisted_excitation grad_centr reverse"),
    "dropout": _neutral("dropblock"),
}
"""Likewise, but these touch neither outputs nor loss, so they only go into `CfgTraining.unsupported`."""

HARMLESS = {
    EVERY_LAYER: "truth",
    "net": "angle aspect inputs max_crop min_crop max_ratio min_ratio center random notruth B1 B2 eps seq_scales "
    "augment_speed sequential_subdivisions try_fix_nan use_cuda_graph loss_scale optimized_memory resize_step "
    "workspace_size_limit_MB max_chart_loss label_smooth_eps contrastive_jit_flip contrastive_color",
    "convolutional": "angle dot stream wait_stream",
    "route": "stream wait_stream",
    "maxpool": "out_channels",
    "dropout": "dropblock_size_rel dropblock_size_abs",
    "softmax": "noloss",
    "yolo": "max show_details uc_normalizer track_history_size sim_thresh dets_for_track dets_for_show "
    "track_ciou_norm thresh nms_threshold",
    "region": "max absolute log sqrt mask_scale nms_threshold",
}
"""Keys that change no result of a detector here. `max` caps Darknet's truths, and ours have no cap."""

EXTENSIONS = {
    "net": "letter_box mosaic mixup",
    "yolo": "iou_loss iou_normalizer obj_normalizer cls_normalizer iou_thresh max_delta label_smooth_eps "
    "objectness_smooth counters_per_class nms_kind beta_nms resize",
    "region": "resize",
}
"""Keys of AlexeyAB's fork that the other dialects disregard."""


def refuse_keys(section: Section) -> None:
    for key in _active(section, CHANGE_OUTPUTS):
        what = "YOLO9000's class tree" if key == "tree" else "this key"
        raise section.error(key, f"{what} changes the outputs, and is not supported: use a model without it")
    for key in _active(section, CHANGE_LOSS):
        raise section.error(key, "this key changes the loss, and is not supported: remove it; detections stay the same")


def unsupported_training(section: Section) -> list[str]:
    return [f"{key}={section.entries[key].value}" for key in _active(section, CHANGE_TRAINING)]


def drop_extensions(section: Section, dialect: str) -> None:
    for key in EXTENSIONS.get(section.name, "").split():
        if key in section.entries:
            if key != "letter_box" or section.flag(key) != (dialect == "pjreddie"):
                section.remark(key, f"the {dialect} dialect disregards this key: read the cfg as alexeyab to use it")
            del section.entries[key]


def remark_on_unknown_keys(sections: list[Section]) -> None:
    """Call this last, when every key that counts has been asked for."""
    unknown = [(section, key) for section in sections for key in _unknown(section)]
    for section, key in unknown[: MAX_WARNINGS + 1]:
        known = sorted(name for name in section.asked if not name.startswith(NOTE))
        section.remark(key, f"[{section.name}] has no such key, so it is passed over: {suggest(key[:60], known)}")


def _unknown(section: Section) -> list[str]:
    harmless = f"{HARMLESS[EVERY_LAYER]} {HARMLESS.get(section.name, '')} {EXTENSIONS.get(section.name, '')}".split()
    return [key for key in section.entries if key not in section.asked and key not in harmless and key[0] != "#"]


def _active(section: Section, table: dict[str, dict[str, str]]) -> list[str]:
    neutral = {**(table.get(EVERY_LAYER, {}) if section.name != "net" else {}), **table.get(section.name, {})}
    return [key for key, value in neutral.items() if section.has(key) and not _equals(section, key, value)]


def _equals(section: Section, key: str, value: str) -> bool:
    return section.number(key, 0) == int(value) if value.isdigit() else section.entries[key].value == value
