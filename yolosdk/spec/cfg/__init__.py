"""Darknet's cfg format, in and out."""

from yolosdk.spec.cfg.reader import NoHeadError, parse_cfg, read_cfg, read_graph

__all__ = ["NoHeadError", "parse_cfg", "read_cfg", "read_graph"]
