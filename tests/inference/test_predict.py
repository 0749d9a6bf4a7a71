import csv
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from tests.inference.scenes import (
    BLUE,
    RED,
    load_model,
    scene,
    send_frame,
    serving,
    start_camera,
    write_clip,
    write_model,
    write_scenes,
)
from tests.support import debian_darknet, shared

EVERYTHING = "--save", "images,jsonl,csv,labels,crops"


@pytest.fixture
def predict(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_model(tmp_path)
    write_scenes(tmp_path / "photos", 3)
    return lambda *arguments: cli("predict", "squares.cfg", *arguments)


def files(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()
    }


def start(*arguments):
    command = [sys.executable, "-m", "yolosdk", "predict", "squares.cfg", *arguments]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)


def test_the_official_model_finds_the_dog_the_bicycle_and_the_car(cli):
    outcome = cli(
        "predict", shared("data/models/yolov3-tiny/yolov3-tiny.cfg"), debian_darknet("data/dog.jpg"), "--json"
    )
    assert (outcome.code, outcome.err) == (0, "")
    assert {"dog", "bicycle", "car"} <= {each["class_name"] for each in outcome.json["detections"]}


def test_json_has_a_line_for_each_image(predict):
    lines = [json.loads(line) for line in predict("photos", "--json").out.splitlines()]
    found = {"xyxy": [16, 0, 32, 16], "confidence": pytest.approx(0.9975, abs=1e-4), "class_id": 0, "class_name": "red"}
    assert len(lines) == 3
    assert lines[1] == {"source": str(Path("photos/01.png")), "width": 64, "height": 64, "detections": [found]}


def test_the_default_output_is_readable(predict):
    assert predict("photos/01.png").out == "photos/01.png: 1 red\n  red  1.00  (16, 0) to (32, 16)\n"
    assert predict("photos/00.png", "photos/01.png", "--classes", "blue").out == (
        "photos/00.png: nothing found\nphotos/01.png: nothing found\n"
    )


def test_options_come_from_a_config_file_too(predict):
    Path("run.toml").write_text('[predict]\nsource = ["photos"]\nclasses = ["blue", 0]\nconf = 0.999\njson = true\n')
    assert [json.loads(line)["detections"] for line in predict("--config", "run.toml").out.splitlines()] == [[]] * 3


def test_every_kind_of_output(predict):
    assert predict("photos/01.png", "--out", "out", *EVERYTHING).code == 0
    written = files("out")
    assert set(written) == {
        "01.png", "detections.jsonl", "detections.csv", "classes.txt", "labels/01.txt", "crops/red/01_0.png"
    }  # fmt: skip
    assert written["labels/01.txt"] == b"0 0.375000 0.125000 0.250000 0.250000\n"
    assert written["classes.txt"] == b"red\nblue\n"
    assert written["detections.jsonl"].decode() == predict("photos/01.png", "--json").out
    [row] = csv.DictReader(written["detections.csv"].decode().splitlines())
    assert [row[key] for key in ("source", "frame", "class_name", "x1", "y2")] == [
        "photos/01.png",
        "",
        "red",
        "16.0",
        "16.0",
    ]
    assert np.array_equal(Image.open("out/crops/red/01_0.png"), np.full((16, 16, 3), RED))
    assert not np.array_equal(Image.open("out/01.png"), scene(1))


def test_a_bad_image_is_named_and_the_rest_are_written(predict):
    Path("photos/01.png").write_bytes(b"no picture")
    outcome = predict("photos", "--out", "out")
    assert outcome.code == 2
    assert "01.png" in outcome.err and "1 of 3" in outcome.err
    assert set(files("out")) == {"00.png", "02.png"}


def test_no_existing_file_is_overwritten(predict):
    Path("photos/labels").mkdir()
    for name in ("labels/00.txt", "classes.txt", "detections.csv", "detections.jsonl"):
        Path("photos", name).write_text("my own work")
    Image.fromarray(scene(9)).save("photos/00-2.png")
    write_clip(Path("photos/clip.mp4"), [scene(0)] * 2)
    before = files("photos")
    outcome = predict("photos", "--out", "photos", *EVERYTHING)
    after = files("photos")
    assert outcome.code == 0 and "were taken" in outcome.err
    assert before.items() <= after.items()
    assert after["labels/00-2.txt"].startswith(b"0 0.375000 0.625000")
    assert {"00-3.png", "labels/00-3.txt", "labels/01.txt", "clip-2.mp4", "labels/clip_000001.txt"} <= after.keys()


def test_inputs_that_share_a_name_keep_their_outputs_apart(predict):
    Path("other").mkdir()
    Image.fromarray(scene(5, BLUE)).save("other/00.png")
    Image.fromarray(scene(6)).save("other/00.bmp")
    outcome = predict("photos", "other", "--out", "out", "--save", "images,labels")
    labels = files("out/labels")
    assert set(labels) == {"photos_00_png.txt", "other_00_png.txt", "other_00_bmp.txt", "01.txt", "02.txt"}
    assert labels["other_00_png.txt"].startswith(b"1 ")
    assert len(list(Path("out").glob("*.png"))) == 5
    assert "3 inputs share a name" in outcome.err


def test_a_videos_frame_does_not_take_the_label_of_an_image(predict):
    write_clip(Path("clip.mp4"), [scene(0)])
    Image.fromarray(scene(5, BLUE)).save("clip_000000.png")
    predict("clip.mp4", "clip_000000.png", "--out", "out", "--save", "labels")
    classes = {name: text[:1] for name, text in files("out/labels").items()}
    assert classes == {"clip_000000.txt": b"1", "clip_000000-2.txt": b"0"}


def test_users_text_stays_text_in_paths_and_tables(predict, tmp_path):
    write_model(tmp_path, names=("../=up", "=1+1"))
    Image.fromarray(np.where(scene(0) == 100, scene(5, BLUE), scene(0))).save("=猫 50%.png")
    assert predict("=猫 50%.png", "--out", "out", *EVERYTHING).code == 0
    assert {path.name for path in Path("out/crops").iterdir()} == {"%2E.%2F=up", "=1+1"}
    assert Path("out/labels/=猫 50%.txt").exists()
    table = files("out")["detections.csv"].decode()
    assert "\n'=猫 50%.png," in table and ",'=1+1," in table


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_file_name_that_is_no_text_or_very_long_is_handled(predict):
    Path("photos/00.png").rename(os.fsdecode(b"photos/caf\xe9.png"))
    Path("photos/01.png").rename(f"photos/{'猫' * 83}.png")
    write_clip(Path("clip.mp4"), [scene(0)]).rename(os.fsdecode(b"photos/th\xe9.mp4"))
    outcome = predict("photos", "--out", "tcp:out", *EVERYTHING)
    assert (outcome.code, len(files("tcp:out/labels"))) == (0, 4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--out", "out", "--save", "label"], "did you mean 'labels'"),
        (["--save", "csv"], "add --out"),
        (["--out", "result.jpg"], "give a folder"),
        (["--out", "squares.cfg"], "cannot be written"),
        (["--tile", "big"], "--tile big"),
        (["--conf", "25"], "0 to 1"),
        (["--classes", "green", "--out", "out"], "no class 'green'"),
    ],
)
def test_bad_options_exit_2_and_write_nothing(predict, arguments, message):
    outcome = predict("photos", *arguments)
    assert (outcome.code, outcome.out) == (2, "")
    assert message in outcome.err
    assert not Path("out").exists()


def test_a_closed_pipe_ends_quietly(predict):
    with start("photos", "--json") as process:
        process.stdout.close()
        assert process.stderr.read() == b""


def test_stopping_a_live_run_completes_its_files(predict):
    def camera(request):
        start_camera(request)
        for cell in range(3000):
            send_frame(request, cell)
            time.sleep(0.02)

    with serving(camera) as (host, _), start(f"http://{host}/live", "--out", "out", "--save", "images,csv") as process:
        for _ in range(3):
            process.stdout.readline()
        process.send_signal(signal.SIGTERM)
        assert b"Traceback" not in process.communicate(timeout=30)[1]
    [video] = Path("out").glob("*_live.mp4")
    assert set(files("out")) == {video.name, "detections.csv"}
    with av.open(str(video)) as drawn:
        assert len(list(drawn.decode(video=0))) >= 3


def test_the_tracking_example_keeps_one_identity_for_each_object(tmp_path):
    from examples.track_video import track

    frames = np.full((20, 64, 64, 3), 100, np.uint8)
    frames[:, :16, :16], frames[8:, 32:48, 32:48] = RED, BLUE
    frames[12, :16, :16] = 100
    rows = list(track(load_model(tmp_path), write_clip(tmp_path / "clip.mp4", frames)))
    assert {(identity, name) for _, identity, name, _ in rows} == {(1, "red"), (2, "blue")}
    assert [np.round(box).tolist() for frame, _, _, box in rows if frame == 19] == [[0, 0, 16, 16], [32, 32, 48, 48]]
