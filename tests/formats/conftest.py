import pytest

from tests.formats.models import SMALL, random_weights, save_weights, write
from yolosdk.formats import read_model
from yolosdk.spec import read_graph


@pytest.fixture
def small(tmp_path):
    """A model read from `small.cfg`, `small.weights` and `small.names` in `tmp_path`."""
    graph = read_graph(write(tmp_path / "small.cfg", SMALL))
    save_weights(tmp_path / "small.weights", graph, random_weights(graph), seen=640)
    write(tmp_path / "small.names", "cat\n犬\n")
    return read_model(tmp_path / "small.cfg")
