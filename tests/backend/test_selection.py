"""Choosing a backend, and living with plugins that are missing, broken or too old."""

import subprocess
import sys
from importlib.metadata import EntryPoint
from types import ModuleType

import numpy as np
import pytest

from yolosdk import get_backend
from yolosdk.backend import BackendInfo, hookimpl, hooks, list_backends
from yolosdk.backend.numpy_plugin import NumpyBackend
from yolosdk.errors import BackendError, ConfigError
from yolosdk.spec import DetectionSpec


def working(name, **fields):
    return BackendInfo(name, ("numpy",), type("Port", (NumpyBackend,), {"name": name}), **fields)


def crash(config):
    raise OSError("libcudart.so: cannot open shared object file")


MISSING = BackendInfo("absent", ("no_such_framework",), crash, extra="absent", priority=9)
BROKEN = BackendInfo("broken", ("numpy",), crash, extra="broken", priority=8)
OLD = working("old", contract=0, priority=7)


@pytest.fixture
def install(monkeypatch):
    """Replace the installed plugins: one for each `BackendInfo`, and for a name one that cannot be imported."""

    def replace_plugins(*plugins):
        points = []
        for plugin in plugins:
            name = getattr(plugin, "name", plugin)
            if isinstance(plugin, BackendInfo):
                module = ModuleType(f"plugin_{name}")
                module.yolosdk_backends = hookimpl(lambda info=plugin: [info])
                monkeypatch.setitem(sys.modules, module.__name__, module)
            points.append(EntryPoint(name, f"plugin_{name}", "yolosdk"))
        monkeypatch.setattr(hooks, "entry_points", lambda group: points)
        hooks.registered.cache_clear()

    yield replace_plugins
    hooks.registered.cache_clear()


def test_the_argument_beats_the_config_file_which_beats_the_environment_which_beats_the_best(
    install, monkeypatch, tmp_path, cli
):
    install(working("argued"), working("configured"), working("exported"), working("best", priority=5))
    config, silent = tmp_path / "a.toml", tmp_path / "b.toml"
    config.write_text('backend = "configured"')
    silent.write_text('device = "cpu"')

    def chosen(name=None, path=None):
        options = [*(["--backend", name] if name else []), *(["--config", path] if path else [])]
        by_command = cli("conformance", "--case", "primitives/abs", "--json", *options).json["backend"]
        assert get_backend(name, config=path).name == by_command
        return by_command

    assert chosen() == "best"
    monkeypatch.setenv("YOLOSDK_BACKEND", "exported")
    assert chosen() == chosen(path=silent) == "exported"
    assert chosen(path=config) == "configured"
    assert chosen("argued", config) == "argued"


def test_compile_and_device_come_from_the_config_file_unless_given(tmp_path):
    config = tmp_path / "a.toml"
    config.write_text('backend = "numpy"\ncompile = true\ndevice = "cuda"')
    assert get_backend(config=config, device="cpu").config.compile is True
    assert get_backend(config=config, device="cpu", compile=False).config.compile is False
    with pytest.raises(BackendError, match="no device 'cuda'"):
        get_backend(config=config)
    with pytest.raises(ConfigError, match="use cpu, cuda"):
        get_backend("numpy", device="cuda 0")


def test_the_best_is_the_best_that_can_do_the_job(install):
    install(working("runner", capabilities=("network",), priority=5), working("plain"))
    assert (get_backend().name, get_backend(needs="network").name) == ("plain", "runner")
    with pytest.raises(BackendError, match="'plain' cannot run networks: use one of runner"):
        get_backend("plain", needs="network")
    with pytest.raises(BackendError, match="no installed backend can train"):
        get_backend(needs="train")


def test_networks_run_on_a_gpu_that_only_a_lesser_backend_can_use(install, monkeypatch):
    class OnGpu(NumpyBackend):
        name = "gpu"

        def __init__(self, config):
            super().__init__(config)
            self.device = config.device or "cuda:0"

    runners = [working("best", capabilities=("network",), priority=5), working("last", capabilities=("network",))]
    install(*runners, BackendInfo("gpu", ("numpy",), OnGpu, capabilities=("network",), priority=2))
    monkeypatch.setattr("shutil.which", lambda name: None)
    assert get_backend(needs="network").name == "best"
    monkeypatch.setattr("shutil.which", lambda name: name)
    assert (get_backend(needs="network").name, get_backend(needs="network", device="cpu").name) == ("gpu", "best")
    install(*runners)
    assert get_backend(needs="network").name == "best"


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("absent", r"'absent' needs no_such_framework: run pip install \"\.\[absent\]\""),
        ("broken", r"'broken' failed to load \(OSError: libcudart.*pip install \"\.\[broken\]\""),
        ("old", "'old' was built for contract version 0, and this yolosdk has version 1"),
        ("unimportable", r"'unimportable' failed to register \(ModuleNotFoundError"),
        ("sund", "did you mean 'sound'"),
    ],
)
def test_a_bad_plugin_is_refused_by_name_and_harms_no_other(install, name, message):
    install(MISSING, BROKEN, OLD, "unimportable", working("sound"))
    with pytest.raises(BackendError, match=message):
        get_backend(name)
    assert get_backend().name == "sound"


def test_with_nothing_usable_each_reason_is_given(install):
    install(MISSING, BROKEN)
    with pytest.raises(BackendError, match=r"(?s)no installed backend.*'absent' needs.*'broken' failed"):
        get_backend()


def test_the_backends_command_says_what_is_there_and_how_to_get_the_rest(install, cli):
    install(MISSING, BROKEN, OLD, "unimportable", working("sound"))
    outcome = cli("backends", "--json")
    listed = {each["name"]: each for each in outcome.json}
    assert outcome.code == 0
    assert [each["status"] for each in outcome.json] == ["missing", "broken", "broken", "ready", "broken"]
    assert listed["sound"] == {
        "name": "sound",
        "status": "ready",
        "capabilities": ["ops"],
        "versions": {"numpy": np.__version__},
        "devices": ["cpu"],
        "mend": None,
    }
    table = cli("backends").out
    assert 'absent: pip install ".[absent]"' in table
    assert all(words in table for words in ("libcudart", "contract version 0", "failed to register"))
    quick = [each["status"] for each in cli("backends", "--quick", "--json").json]
    assert quick == ["missing", "installed", "broken", "installed", "broken"]


def test_the_shipped_backends_register_without_importing_a_framework():
    assert {"numpy", "torch", "tf", "mxnet", "onnx"} <= {info.name for info in list_backends()}
    code = (
        "import sys; from yolosdk.backend import get_backend, list_backends; list_backends(); get_backend('numpy');"
        "print({'torch', 'tensorflow', 'keras', 'mxnet', 'jax', 'onnx', 'onnxruntime'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize(
    "names", [("torch", "tf", "numpy"), pytest.param(("mxnet", "numpy"), marks=pytest.mark.mxnet)], ids="+".join
)
def test_several_backends_live_in_one_process(names):
    spec, draw = DetectionSpec.preset("yolov3-tiny", num_classes=2), np.random.default_rng(0)
    heads = [draw.normal(size=(1, *shape)).astype(np.float32) for shape in spec.head_shapes((64, 96))]
    loaded = [get_backend(name, device="cpu", compile=False) for name in names]
    losses = [
        (backend, backend.region_loss(spec, heads, backend.truths([[[5, 5, 40, 50]]], [[1]])).per_image)
        for backend in loaded * 2
    ]
    assert len({type(loss) for _, loss in losses}) == len(names)
    values = [backend.to_numpy(loss)[0] for backend, loss in losses]
    assert values == pytest.approx([values[0]] * len(values), rel=1e-5)
