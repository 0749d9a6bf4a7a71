"""Mean average precision by the VOC and COCO protocols, from a detector or from results files."""

from yolosdk.evaluation.run import evaluate
from yolosdk.evaluation.scores import Scores

__all__ = ["Scores", "evaluate"]
