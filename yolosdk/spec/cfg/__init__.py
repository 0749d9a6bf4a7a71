"""Darknet's cfg format, in and out."""

from yolosdk.spec.cfg.reader import NoHeadError, parse_cfg, read_cfg, read_graph
from yolosdk.spec.cfg.writer import cfg_text

__all__ = ["NoHeadError", "cfg_text", "parse_cfg", "read_cfg", "read_graph"]
