"""Mean average precision by the VOC and COCO protocols, from a detector or from results files."""

from yolosdk.evaluation.results.writing import write_results
from yolosdk.evaluation.run import evaluate
from yolosdk.evaluation.scores import Scores
from yolosdk.evaluation.scoring import score

__all__ = ["Scores", "evaluate", "score", "write_results"]
