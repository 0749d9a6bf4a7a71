"""The loss in the form that `keras.Model.compile` takes."""

from typing import Any

from yolosdk.backend import BackendConfig
from yolosdk.errors import TruthError
from yolosdk.ops import Tensor
from yolosdk.spec import DetectionSpec
from yolosdk_tf.backend import TensorFlowBackend
from yolosdk_tf.framework import keras, plain_python, tf


def head_losses(spec: DetectionSpec) -> list["HeadLoss"]:
    """Give a loss for each output of a model. They add up to `region_loss(...).total`."""
    return [HeadLoss(spec.replace(heads=(head,)), name=f"head{index}") for index, head in enumerate(spec.heads)]


@keras.saving.register_keras_serializable("yolosdk")
class HeadLoss(keras.losses.Loss):
    """The loss of a spec with one head, whose raw tensor has its channels last.

    The truths are [B, M, 5], padded or ragged: x1, y1, x2, y2 in the input's pixels, and the class. A sixth column
    holds mixup weights. Rows of zeros or of -1 are padding.
    """

    def __init__(self, spec: DetectionSpec | str, **options: Any) -> None:
        """`spec` may be given as JSON, which is how a saved model holds it."""
        super().__init__(**{"dtype": "float32", **options})
        self.spec = DetectionSpec.model_validate_json(spec) if isinstance(spec, str) else spec
        self._backend = TensorFlowBackend(BackendConfig())

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "spec": self.spec.model_dump_json()}

    @plain_python
    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        rows = y_true.to_tensor() if isinstance(y_true, tf.RaggedTensor) else y_true
        if len(rows.shape) != 3 or rows.shape[2] not in (5, 6):
            raise TruthError(
                f"the truths have the shape {rows.shape}: give [B, M, 5], with x1, y1, x2, y2 and the class"
            )
        weights = rows[..., 5] if rows.shape[2] == 6 else None
        truths = self._backend.truths(rows[..., :4], rows[..., 4], weights=weights)
        return self._backend.region_loss(self.spec, [y_pred], truths, channels_last=True).per_image
