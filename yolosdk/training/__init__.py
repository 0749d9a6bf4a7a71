"""The training loop, written once. A plugin owns only the step."""

from yolosdk.training.callbacks import Callback
from yolosdk.training.plan import Plan, Record, Update
from yolosdk.training.recipe import HeadRules, Recipe, named_recipe
from yolosdk.training.run import Outcome, train
from yolosdk.training.schedule import Schedule, Sizing

__all__ = [
    "Callback",
    "HeadRules",
    "Outcome",
    "Plan",
    "Recipe",
    "Record",
    "Schedule",
    "Sizing",
    "Update",
    "named_recipe",
    "train",
]
