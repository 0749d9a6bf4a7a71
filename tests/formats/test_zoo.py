import hashlib
import io
import math
import socket
import zipfile
from dataclasses import replace

import pytest

from tests.inference.scenes import serving
from tests.support import debian_darknet, shared
from yolosdk.errors import OutputError, WeightsError
from yolosdk.formats import zoo
from yolosdk.spec import ModelSpec

BODY = bytes(range(256)) * 4096
REAL = dict(zoo.PUBLISHED)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """An empty cache, and a mirror that refuses connections, so that no test reaches the authors' servers."""
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("YOLOSDK_MIRROR", f"http://me:hunter2@127.0.0.1:{deaf.getsockname()[1]}")
        monkeypatch.setenv("YOLOSDK_CACHE", str(tmp_path / "cache"))
        small = replace(REAL["yolov3"], length=len(BODY), sha256=hashlib.sha256(BODY).hexdigest())
        monkeypatch.setitem(zoo.PUBLISHED, "small", small)
        yield tmp_path / "cache"


def fetch(monkeypatch, name, *reply):
    with serving(lambda request: request.reply(*reply)) as (host, requests):
        monkeypatch.setenv("YOLOSDK_MIRROR", f"http://{host}/models/")
        return zoo.published_weights(name), [request.path for request in requests]


def zipped(name):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(name, BODY)
    return buffer.getvalue()


@pytest.mark.parametrize("name", [name for name, published in REAL.items() if published.length])
def test_each_length_is_that_of_the_built_in_architecture(name):
    values = sum(map(math.prod, ModelSpec.preset(name).graph.tensor_shapes().values()))
    assert REAL[name].length == 4 * values + (16 if name == "yolov2" else 20)


def test_names_are_in_the_authors_spelling():
    assert list(zoo.published_names("yolov4")) == shared("data/models/yolov3-tiny/coco.names").read_text().splitlines()
    assert zoo.published_names("yolo3_darknet53")[3:5] == ("motorcycle", "airplane")
    with pytest.raises(WeightsError, match="did you mean 'yolov3-tiny'"):
        zoo.published_weights("yolov3tiny")


def test_a_file_is_fetched_once(monkeypatch, cache):
    assert fetch(monkeypatch, "small", BODY) == (cache / "yolov3.weights", ["/models/yolov3.weights"])
    assert fetch(monkeypatch, "small", BODY) == (cache / "yolov3.weights", [])
    assert [path.read_bytes() for path in cache.iterdir()] == [BODY]


def test_without_a_mirror_the_published_address_is_used(monkeypatch):
    with serving(lambda request: request.reply(BODY)) as (host, _):
        monkeypatch.setitem(zoo.PUBLISHED, "small", zoo.Published(f"http://{host}/small.weights", len(BODY)))
        monkeypatch.delenv("YOLOSDK_MIRROR")
        assert zoo.published_weights("small").read_bytes() == BODY


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ((BODY[:600_000], 200, len(BODY)), "the connection broke"),
        ((b"<html>Sign in</html>",), "has 20 bytes, but the published file has 1,048,576"),
        ((BODY[::-1],), "has the SHA-256"),
        ((BODY * 2,), "more than the 1,048,576 bytes"),
        ((b"", 404), "answered 404"),
    ],
    ids=["cut", "web-page", "wrong", "long", "absent"],
)
def test_a_bad_download_is_refused_and_leaves_nothing(monkeypatch, cache, reply, message):
    with pytest.raises(WeightsError, match=message):
        fetch(monkeypatch, "small", *reply)
    assert not list(cache.iterdir())


def test_offline_the_message_says_which_file_to_put_where(cli, cache):
    outcome = cli("predict", "yolov4-tiny", debian_darknet("data/dog.jpg"))
    assert outcome.code == 2
    assert REAL["yolov4-tiny"].address in outcome.err
    assert f"save it as {cache / 'yolov4-tiny.weights'}" in outcome.err
    assert "hunter2" not in outcome.err


def test_a_file_put_in_the_cache_is_checked_and_never_replaced(cache):
    cache.mkdir()
    (cache / "yolov3.weights").write_bytes(BODY[::-1])
    with pytest.raises(WeightsError, match=r"yolov3\.weights: has the SHA-256 .* delete it"):
        zoo.published_weights("small")
    assert (cache / "yolov3.weights").read_bytes() == BODY[::-1]


def test_a_cache_that_cannot_be_written_names_the_variable(cache):
    cache.touch()
    with pytest.raises(OutputError, match="YOLOSDK_CACHE"):
        zoo.published_weights("small")


def test_gluoncvs_archive_is_unpacked(monkeypatch, cache):
    path, _ = fetch(monkeypatch, "yolo3_darknet53", zipped("yolo3_darknet53_coco-09767802.params"))
    assert (path, path.read_bytes()) == (cache / "yolo3_darknet53_coco-09767802.params", BODY)


@pytest.mark.parametrize("fault", ["cut", "flipped", "other"])
def test_a_bad_archive_gives_no_parameters(monkeypatch, cache, fault):
    whole = zipped("../other.params" if fault == "other" else "yolo3_darknet53_coco-09767802.params")
    body = {"cut": whole[:-100], "flipped": whole.replace(b"\1\2\3", b"\3\2\1", 1)}.get(fault, whole)
    with pytest.raises(WeightsError, match="whole"):
        fetch(monkeypatch, "yolo3_darknet53", body)
    assert not list(cache.parent.rglob("*.params"))


def test_the_official_model_runs_by_its_name(cli, monkeypatch):
    weights = shared("data/models/yolov3-tiny/yolov3-tiny.weights").read_bytes()
    with serving(lambda request: request.reply(weights)) as (host, _):
        monkeypatch.setenv("YOLOSDK_MIRROR", f"http://{host}")
        outcome = cli("predict", "yolov3-tiny", debian_darknet("data/dog.jpg"), "--json")
    assert outcome.code == 0
    assert {"dog", "bicycle", "car"} <= {each["class_name"] for each in outcome.json["detections"]}
