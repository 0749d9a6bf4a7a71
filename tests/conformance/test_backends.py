"""Every backend conforms."""

import json
import os
import subprocess
import sys
from functools import partial

import numpy as np
import pytest

from tests.support import backends
from yolosdk.backend import backend_info, get_backend
from yolosdk_conformance import Suite, select_cases
from yolosdk_conformance.case import Case
from yolosdk_conformance.checks.against import expect_gradients
from yolosdk_conformance.checks.loss import check_random
from yolosdk_conformance.compare import GRADIENT
from yolosdk_conformance.scenes import random_scene
from yolosdk_conformance.specs import two_heads

NO_AUTODIFF = {"primitives/stop_gradient", "reorg/gradient", "loss/gradient-of-total", "decode/gradient"}


def failures(report):
    return "\n\n".join(result.message for result in report.having("failed"))


@pytest.mark.parametrize("name", backends("numpy", "torch", "tf", "mxnet", "onnx"))
def test_a_backend_conforms_and_skips_nothing_that_it_declares(name):
    cases = select_cases(compile=None if name in ("torch", "tf") else False)
    report = Suite(name, "cpu").run(cases)
    assert report.conforms, failures(report)
    declared = {case.name for case in cases if case.needs in backend_info(name).capabilities}
    skipped = {result.case for result in report.having("skipped")} & declared
    assert skipped - {"tensors/second-device"} == (NO_AUTODIFF if name == "numpy" else set())


def test_the_jax_example_conforms_on_two_devices():
    # JAX reads these when it starts, so it gets a process of its own. Nearly all of its time goes to compiling.
    flags = "--xla_force_host_platform_device_count=2 --xla_backend_optimization_level=0"
    command = [sys.executable, "-m", "yolosdk", "conformance", "--backend", "jax", "--device", "cpu", "--json"]
    done = subprocess.run(command, env=os.environ | {"XLA_FLAGS": flags}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    reasons = {case["message"] for case in json.loads(done.stdout)["cases"] if case["status"] == "skipped"}
    assert reasons == {"the backend does not declare 'network'", "the backend does not declare 'train'"}


def test_the_jax_example_works_inside_a_users_jit():
    import jax

    backend, scene = get_backend("jax", device="cpu"), random_scene(two_heads())
    labels = [np.reshape(image, (-1, 6)) for image in scene.labels]
    truths = backend.truths([rows[:, :4] for rows in labels], [rows[:, 4] for rows in labels])
    step = jax.jit(jax.grad(lambda heads, truths: backend.region_loss(scene.spec, heads, truths).per_image.sum()))
    expect_gradients(scene.spec, list(map(np.asarray, step(scene.heads, truths))), scene.answer.gradients, GRADIENT)


@pytest.mark.parametrize(("name", "seeds"), [("numpy", range(120)), ("torch", range(120, 150))])
def test_random_specs_of_any_shape_agree_with_the_reference(name, seeds):
    cases = [Case(f"seed/{seed}", "", partial(check_random, seed, any_shapes=True)) for seed in seeds]
    report = Suite(name, "cpu").run(cases)
    assert len(report.having("passed")) == len(seeds), failures(report)


@pytest.mark.mxnet
def test_numpy_1_conforms():
    report = Suite("numpy").run()
    assert report.conforms, failures(report)
