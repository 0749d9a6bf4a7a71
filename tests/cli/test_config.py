import subprocess
import sys

import pytest


@pytest.fixture
def config(tmp_path):
    def write(text):
        (tmp_path / "options.toml").write_bytes(text.encode())
        return tmp_path / "options.toml"

    return write


def test_the_command_line_beats_a_commands_table_which_beats_the_top_level(cli, config):
    path = config(
        '\ufeffmodel = "yolov3-tiny"\r\njson = true\r\nimgsz = 320\r\nepochs = 3\r\n[info]\r\nimgsz = "96x64"\r\n'
    )
    for arguments, shape in (([], [3, 64, 96]), (["--imgsz", 128], [3, 128, 128])):
        assert cli("info", "--config", path, "--spec", *arguments).json["graph"]["input_shape"] == shape


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('backnd = "tf"', "unknown key 'backnd': did you mean 'backend'?"),
        ("[train]\nepoch = 3", "unknown key 'epoch' in [train]: did you mean 'epochs'?"),
        ("backend = tf", "line 1"),
        ("imgsz = [416, 320]", "WIDTHxHEIGHT"),
        ("x = " + "[" * 5000, "nested too deeply"),
    ],
    ids=["key", "table", "syntax", "value", "nesting"],
)
def test_a_bad_config_exits_2_with_the_mend(cli, config, text, message):
    outcome = cli("info", "yolov3-tiny", "--config", config(text))
    assert (outcome.code, outcome.out) == (2, "")
    assert message in outcome.err


def test_help_imports_no_framework_and_no_numpy():
    script = """
import sys, yolosdk.cli
try:
    yolosdk.cli.main(["--help"])
finally:
    print("heavy:", sorted({"numpy", "pydantic", "torch", "tensorflow", "mxnet", "onnxruntime"} & set(sys.modules)))
"""
    assert "heavy: []" in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout


@pytest.mark.parametrize(
    "command",
    [
        "demo",
        "predict",
        "train",
        "eval",
        "score",
        "export",
        "compare",
        "info",
        "backends",
        "conformance",
        "data check",
        "data convert",
        "data anchors",
    ],
)
def test_every_command_has_an_example_and_takes_a_config(cli, command):
    text = cli(*command.split(), "--help").out
    assert "Example" in text and "--config" in text
