"""Declarations of detectors: frozen, hashable, and without tensors."""

from yolosdk.spec.assignment import Assignment, TargetLayout
from yolosdk.spec.base import Size
from yolosdk.spec.cfg import read_graph
from yolosdk.spec.detection import DetectionSpec, checked_input_size
from yolosdk.spec.graph import STATISTICS, BatchNorm, Graph, Shape, split_name
from yolosdk.spec.head import AnchorSet, BoxCoding, Head
from yolosdk.spec.layers import (
    Activation,
    AvgPool,
    Connected,
    Convolution,
    Dropout,
    Layer,
    MaxPool,
    Multiply,
    Output,
    Reorg,
    ReorgMode,
    Route,
    Shortcut,
    Softmax,
    Upsample,
)
from yolosdk.spec.loss import BoxLoss, ClassBalance, ClassLoss, EarlyPrior, Loss, ObjectnessLoss
from yolosdk.spec.model import ModelSpec, Preprocessing, Suppression
from yolosdk.spec.schedule import CfgTraining

__all__ = [
    "STATISTICS", "Activation", "AnchorSet", "Assignment", "AvgPool", "BatchNorm", "BoxCoding", "BoxLoss",
    "CfgTraining", "ClassBalance", "ClassLoss", "Connected", "Convolution", "DetectionSpec", "Dropout", "EarlyPrior",
    "Graph", "Head", "Layer", "Loss", "MaxPool", "ModelSpec", "Multiply", "ObjectnessLoss", "Output", "Preprocessing",
    "Reorg", "ReorgMode", "Route", "Shape", "Shortcut", "Size", "Softmax", "Suppression", "TargetLayout",
    "Upsample", "checked_input_size", "read_graph", "split_name",
]  # fmt: skip
