import pytest

from tests.training.small import small_dataset
from yolosdk.data import write_dataset


@pytest.fixture(scope="session")
def dataset():
    return small_dataset()


@pytest.fixture(scope="session")
def data_folder(dataset, tmp_path_factory):
    folder = tmp_path_factory.mktemp("data") / "shapes"
    write_dataset(dataset, folder, "voc")
    return folder


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
