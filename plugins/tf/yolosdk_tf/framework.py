"""TensorFlow itself. If yolosdk is the first to import it, it logs nothing and takes GPU memory only as needed."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

__all__ = ["keras", "plain_python", "tf"]


@contextmanager
def _without_stderr() -> Iterator[None]:
    """Some lines are written from C++ while the libraries load, before any log level is read."""
    sys.stderr.flush()
    kept = os.dup(2)
    try:
        with Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(kept, 2)
        os.close(kept)


_first = "tensorflow" not in sys.modules
if _first:
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
_quiet = _first and os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") == "3"
with _without_stderr() if _quiet else nullcontext():
    import keras
    import tensorflow as tf
if _quiet:
    tf.get_logger().setLevel("ERROR")

# AutoGraph would rewrite all of yolosdk inside a caller's `tf.function`, though nothing branches on a tensor.
plain_python = tf.autograph.experimental.do_not_convert
