"""The code in the README and the manual runs."""

import re
import shlex
import shutil

import av
import numpy as np
import pytest
from PIL import Image

from tests.support import ROOT, debian_darknet, shared

BLOCK = re.compile(r"^(?:<!-- (not run|mxnet)[^\n]*-->\n)?```(python|bash)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def pages():
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]:
        blocks = BLOCK.findall(page.read_text(encoding="utf-8"))
        for mark, marks in (("", []), ("mxnet", [pytest.mark.mxnet])):
            chosen = [
                (kind, code) for own, kind, code in blocks if own == mark and (kind == "python" or commands(code))
            ]
            if chosen:
                yield pytest.param(chosen, marks=marks, id=f"{page.name} {mark}".strip())


def commands(code):
    lines = code.replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("yolosdk ")]


@pytest.fixture
def readers_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for source in shared("data/models/yolov3-tiny").iterdir():
        (tmp_path / source.name).symlink_to(source)
    # Where `yolov3-tiny` by name is looked for.
    monkeypatch.setenv("YOLOSDK_CACHE", str(tmp_path / "cache"))
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache/yolov3-tiny.weights").symlink_to(tmp_path / "yolov3-tiny.weights")
    shutil.copyfile(debian_darknet("data/dog.jpg"), "dog.jpg")
    (tmp_path / "photos").mkdir()
    for source in sorted(shared("data/datasets/voc100/JPEGImages").iterdir())[:3]:
        shutil.copyfile(source, tmp_path / "photos" / source.name)

    bccd = shared("data/datasets/bccd")
    for folder in ("ImageSets/Main", "Annotations", "JPEGImages"):
        (tmp_path / "bccd" / folder).mkdir(parents=True)
    for split in ("train", "val", "test"):
        stems = (bccd / f"ImageSets/Main/{split}.txt").read_text().split()[:4]
        (tmp_path / f"bccd/ImageSets/Main/{split}.txt").write_text("\n".join(stems))
        for name in [f"Annotations/{stem}.xml" for stem in stems] + [f"JPEGImages/{stem}.jpg" for stem in stems]:
            shutil.copyfile(bccd / name, tmp_path / "bccd" / name)

    picture = np.asarray(Image.open("dog.jpg").resize((256, 192)))
    with av.open("clip.mp4", "w") as clip:
        stream = clip.add_stream("mpeg4", 10, width=256, height=192)
        for shift in range(4):
            clip.mux(stream.encode(av.VideoFrame.from_ndarray(np.roll(picture, shift, 1), "rgb24")))
        clip.mux(stream.encode())


@pytest.mark.parametrize("blocks", list(pages()))
def test_a_pages_code_runs(blocks, readers_files, cli):
    namespace = {"__name__": "manual"}
    for kind, code in blocks:
        if kind == "python":
            exec(code, namespace)
        for arguments in commands(code) if kind == "bash" else ():
            outcome = cli(*arguments)
            assert outcome.code == 0, (arguments, outcome.err)
