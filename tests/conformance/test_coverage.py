"""The fixed cases use every value of the spec, on inputs where it makes a difference."""

from dataclasses import replace
from functools import cache
from typing import Literal, get_args, get_origin

import numpy as np
import pytest
from pydantic import BaseModel, ValidationError

from yolosdk.spec import DetectionSpec, Head
from yolosdk_conformance.checks.loss import loss_scenes
from yolosdk_conformance.checks.targets import assignment_scenes, layout_scenes


def settings(model, path=()):
    """Give (path, default, value) for each other choice of a field, and with the value `...` for any other number."""
    for name, field in model.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from settings(field.annotation, (*path, name))
        elif not field.is_required():
            choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else [...]
            yield from (((*path, name), field.default, value) for value in choices if value != field.default)


SETTINGS = [*settings(DetectionSpec), *settings(Head, ("heads",))]


@cache
def scenes():
    return [scene() for _, scene in (assignment_scenes() | layout_scenes() | loss_scenes()).values()]


def holders(fields, path):
    """Give the dictionaries of a dumped spec that hold the field."""
    places = [fields]
    for name in path[:-1]:
        places = list(fields[name]) if name == "heads" else [place[name] for place in places]
    return places


def flat(answer):
    return np.concatenate([array.ravel() for array in (answer.parts, answer.dense, *answer.gradients)])


@pytest.mark.parametrize(
    ("path", "default", "value"), SETTINGS, ids=[f"{'.'.join(path)}={value}" for path, _, value in SETTINGS]
)
def test_some_case_depends_on_the_setting(path, default, value):
    for scene in scenes():
        fields = scene.spec.model_dump()
        using = [place for place in holders(fields, path) if place[path[-1]] != default]
        if not any(value in (..., place[path[-1]]) for place in using):
            continue
        for place in using:
            place[path[-1]] = default
        try:
            without = replace(scene, spec=DetectionSpec.model_validate(fields))
        except ValidationError:
            # The setting is tied to another, as softmax is to cross-entropy: the case cannot even be stated without it.
            return
        if np.abs(flat(without.answer) - flat(scene.answer)).max() > 1e-2:
            return
    pytest.fail("a backend that disregarded this setting would pass")
