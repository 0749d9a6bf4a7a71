"""Models in files: Darknet's, GluonCV's, ONNX and our checkpoint."""

from yolosdk.formats.checkpoint import Checkpoint, read_checkpoint, write_checkpoint
from yolosdk.formats.names import read_names
from yolosdk.formats.onnx import onnx_network
from yolosdk.formats.reading import read_model
from yolosdk.formats.stored import StoredModel
from yolosdk.formats.tensors import checked_weights, fold_batch_norm, initial_weights
from yolosdk.formats.writing import write_model

__all__ = [
    "Checkpoint", "StoredModel", "checked_weights", "fold_batch_norm", "initial_weights", "onnx_network",
    "read_checkpoint", "read_model", "read_names", "write_checkpoint", "write_model",
]  # fmt: skip
