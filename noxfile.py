"""All checks, each in an environment that it makes itself."""

from pathlib import Path

import nox

nox.options.sessions = ["main", "mxnet"]
nox.options.reuse_venv = "yes"
nox.options.error_on_missing_interpreters = True
nox.options.stop_on_first_error = False

PROJECT = nox.project.load_toml("pyproject.toml")


def run_tests(session: nox.Session) -> None:
    # Many tests start a process, which should not have to compile its framework's source again.
    environment = {"OMP_NUM_THREADS": "1", "PYTHONDONTWRITEBYTECODE": ""}
    session.run("pytest", "-n", "2", "--dist", "loadfile", *session.posargs, env=environment)


def install(session: nox.Session, *requirements: str) -> None:
    session.install("--quiet", "--no-compile", *requirements)


@nox.session(python=Path(".python-version").read_text().strip())
def main(session: nox.Session) -> None:
    """Lint, types, docs, and the tests on NumPy, PyTorch, TensorFlow, JAX and ONNX Runtime."""
    install(
        session,
        "-e",
        ".[torch,onnx,tensorboard]",
        "-e",
        "examples/jax_backend",
        *nox.project.dependency_groups(PROJECT, "main"),
    )
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("mypy")
    session.run("lint-imports")
    session.run("mkdocs", "build", "--strict", "--quiet")
    run_tests(session)


# Either backend fetches this Python on a machine that lacks it.
@nox.session(python="3.12", venv_backend="micromamba|virtualenv")
def mxnet(session: nox.Session) -> None:
    """The tests on MXNet and against GluonCV, which need NumPy 1, and so Python 3.12."""
    install(session, "-e", ".[mxnet]", *nox.project.dependency_groups(PROJECT, "mxnet"))
    # GluonCV asks for a second OpenCV, which would overwrite the first.
    install(session, "--no-deps", "gluoncv==0.10.5.post0")
    run_tests(session)
