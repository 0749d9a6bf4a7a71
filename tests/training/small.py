"""A detector and a dataset that train in a moment."""

from pathlib import Path

import numpy as np

import yolosdk
from yolosdk.formats import read_model
from yolosdk.training import Callback
from yolosdk.training.shapes import shapes_dataset

CFG = """
[net]
width=32
height=32
channels=3
{net}
[convolutional]
batch_normalize=1
filters=8
size=3
stride=2
pad=1
activation=leaky
[maxpool]
size=2
stride=2
[dropout]
probability={dropout}
[convolutional]
batch_normalize=1
filters=8
size=3
stride=2
pad=1
activation=leaky
[convolutional]
filters={filters}
size=1
activation=linear
[yolo]
anchors=6,6, 11,11
num=2
classes={classes}
{head}
"""


def small_dataset():
    return shapes_dataset({"train": 16, "val": 4}, (32, 32))


def small_cfg(net="", head="", classes=3, dropout=0.1):
    path = Path("small.cfg")
    path.write_text(CFG.format(net=net, head=head, classes=classes, filters=2 * (5 + classes), dropout=dropout))
    return path


def small_model(backend="torch", device=None, **keys):
    return yolosdk.load(small_cfg(**keys), backend=backend, device=device)


def last_weights(folder):
    return read_model(Path(folder) / "last.safetensors").weights


def assert_same_weights(found, expected):
    assert found.keys() == expected.keys()
    for name in expected:
        np.testing.assert_array_equal(found[name], expected[name], err_msg=name)


class Watcher(Callback):
    """Keeps the updates, and calls `act` after update number `at`."""

    def __init__(self, at=None, act=None):
        self.updates, self._at, self._act = [], at, act

    def on_update(self, update):
        self.updates.append(update)
        if update.number == self._at:
            self._act()
