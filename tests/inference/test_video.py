import queue
import socket
import threading
import time
import traceback
from fractions import Fraction

import av
import numpy as np
import pytest

from tests.inference.scenes import (
    cells,
    jpeg,
    load_model,
    own_threads,
    scene,
    send_frame,
    serving,
    start_camera,
    write_clip,
    write_model,
)
from yolosdk.errors import ImageError
from yolosdk.inference import live
from yolosdk.inference.video import writing_video

FILM = Fraction(24000, 1001)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return load_model(tmp_path_factory.mktemp("model"))


def scenes(count):
    return [scene(cell) for cell in range(count)]


def test_i8_a_rotated_clip_is_upright_and_keeps_its_frames_and_rate(model, tmp_path, cli):
    stored = np.zeros((32, 64, 3), np.uint8)
    stored[:, 48:] = 255
    clip = write_clip(tmp_path / "clip.mp4", [stored] * 60, rate=FILM, rotation=90)
    results = model.predict(clip)
    assert {(found.width, found.height) for found in results} == {(32, 64)}
    assert [found.frame for found in results] == list(range(60))
    assert [found.time for found in results] == pytest.approx([float(number / FILM) for number in range(60)])
    # The tag turns anticlockwise, which takes the right side to the top.
    assert np.abs(np.asarray(results[0].plot(), int) - np.rot90(stored)).mean() < 2

    assert cli("predict", write_model(tmp_path), clip, "--out", tmp_path / "out").code == 0
    with av.open(str(tmp_path / "out/clip.mp4")) as drawn:
        assert drawn.streams.video[0].average_rate == FILM
        assert [(frame.width, frame.height, frame.rotation) for frame in drawn.decode(video=0)] == [(32, 64, 0)] * 60


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi", ".ts", ".h264"])
def test_a_file_skips_no_frame_and_any_frame_plots_later(model, tmp_path, suffix):
    clip = write_clip(tmp_path / f"100%d {suffix[1:]}{suffix}", scenes(16))
    drawn = [found.plot().tobytes() for found in model.predict(clip, stream=True)]
    results = model.predict(clip, batch=3)
    assert cells(results) == list(range(16))
    assert [found.time for found in results] == pytest.approx([number / 25 for number in range(16)])
    assert not any(found.skipped or isinstance(found.image, np.ndarray) for found in results)
    assert [found.plot().tobytes() for found in results] == drawn


@pytest.mark.parametrize(("suffix", "options"), [(".mp4", {"movflags": "faststart"}), (".mkv", None), (".avi", None)])
def test_a_cut_video_gives_its_frames_and_then_an_error(model, tmp_path, suffix, options):
    noise = np.random.default_rng(0).integers(0, 255, (60, 64, 64, 3), np.uint8)
    clip = write_clip(tmp_path / f"clip{suffix}", noise, options=options)
    clip.write_bytes(clip.read_bytes()[: clip.stat().st_size // 2])
    seen = []
    with pytest.raises(ImageError, match=rf"clip\{suffix}: is (cut short|damaged)"):
        seen.extend(model.predict(clip, stream=True))
    assert 15 < len(seen) < 45


@pytest.mark.parametrize("content", [None, b"", b"<html>not found</html>"])
def test_a_file_that_is_no_video_is_named(model, tmp_path, content):
    if content is not None:
        (tmp_path / "clip.mp4").write_bytes(content)
    with pytest.raises(ImageError, match=r"clip\.mp4: cannot be read as a video"):
        model.predict(tmp_path / "clip.mp4")


def test_a_local_file_opens_no_address_and_no_other_file(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    segment = write_clip(tmp_path / "other.ts", scenes(3)).read_bytes()
    with serving(lambda request: request.reply(segment)) as (host, requests):
        for text in (
            f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nhttp://{host}/a.ts\n#EXT-X-ENDLIST\n",
            f"ffconcat version 1.0\nfile http://{host}/a.ts\n",
            "ffconcat version 1.0\nfile other.ts\n",
        ):
            (tmp_path / "clip.mp4").write_text(text)
            with pytest.raises(ImageError, match=r"clip\.mp4"):
                model.predict("clip.mp4")
    assert not requests


def test_odd_sides_grow_by_one_pixel_and_gaps_keep_their_length(tmp_path):
    with writing_video(tmp_path / "out.mp4", Fraction(10), 33, 17) as writer:
        for moment in (0, 0.1, 0.5):
            writer.write(np.zeros((17, 33, 3), np.uint8), moment)
    with av.open(str(tmp_path / "out.mp4")) as written:
        frames = [(frame.width, frame.height, frame.time) for frame in written.decode(video=0)]
    assert frames == [(34, 18, 0), (34, 18, 0.1), (34, 18, 0.5)]


def test_i9_a_live_source_gives_its_newest_frame_and_counts_the_skipped(model, monkeypatch):
    """The camera sends three frames for each result, as one at 30 a second does to a model that takes 100 ms."""
    turn, arrived, decoded = threading.Semaphore(0), queue.Queue(), live.Decoder.decoded

    def announcing(decoder):
        for number, frame in enumerate(decoded(decoder)):
            yield frame
            arrived.put(number)

    monkeypatch.setattr(live.Decoder, "decoded", announcing)

    def camera(request):
        start_camera(request)
        for cell in range(16):
            send_frame(request, cell)
            if cell % 3 == 0 and 3 <= cell < 15:
                turn.acquire(timeout=10)

    results = []
    with serving(camera) as (host, _):
        for found in model.predict(f"http://{host}/live", stream=True, batch=8):
            results.append(found)
            turn.release()
            while found.frame < 15 and arrived.get(timeout=30) < 3 * (len(results) + 1):
                pass
    numbers = [found.frame for found in results]
    assert cells(results) == numbers
    assert numbers[-4:] == [6, 9, 12, 15]
    assert len(results) + sum(found.skipped for found in results) == 16
    assert results[-1].to_json()["skipped"] == 2


def test_an_abandoned_stream_is_hung_up(model):
    hung_up = threading.Event()

    def camera(request):
        start_camera(request)
        try:
            for cell in range(2000):
                send_frame(request, cell)
                time.sleep(0.005)
        except OSError:
            hung_up.set()

    with serving(camera) as (host, _):
        results = model.predict(f"http://{host}/live", stream=True)
        next(results)
        del results
        assert hung_up.wait(10)
    assert not own_threads()


def test_h264_over_tcp_is_live(model, tmp_path):
    content = write_clip(tmp_path / "clip.ts", scenes(16)).read_bytes()

    def send():
        with server.accept()[0] as connection:
            connection.sendall(content)

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=send, daemon=True).start()
        results = model.predict(f"tcp://127.0.0.1:{server.getsockname()[1]}")
    assert cells(results) == [found.frame for found in results]
    assert (results[-1].frame, results[-1].time) == (15, pytest.approx(0.6))


def test_a_stream_that_stalls_is_an_error(model, monkeypatch):
    monkeypatch.setattr(live, "TIMEOUT_SECONDS", 0.5)
    done = threading.Event()

    def camera(request):
        start_camera(request)
        for cell in range(5):
            send_frame(request, cell)
        done.wait(10)

    with serving(camera) as (host, _):
        with pytest.raises(ImageError, match="no answer in time"):
            model.predict(f"http://{host}/live")
        done.set()


def test_a_recording_or_a_photo_at_an_address_is_read_whole(model, tmp_path):
    files = {
        "/clip.mp4": write_clip(tmp_path / "clip.mp4", scenes(12), options={"movflags": "faststart"}).read_bytes(),
        "/photo.jpg": jpeg(13),
    }
    with serving(lambda request: request.reply(files[request.path])) as (host, _):
        results = model.predict([f"http://{host}{name}" for name in files])
    assert cells(results) == [*range(12), 13]
    assert [found.frame for found in results] == [*range(12), None]


def test_a_password_reaches_the_server_and_nothing_else(tmp_path, cli):
    def camera(request):
        if request.headers["Authorization"] != "Basic YWRtaW46aHVudGVyMg==":
            request.send_response(401)
            request.send_header("WWW-Authenticate", 'Basic realm="camera"')
            request.end_headers()
            return
        start_camera(request)
        for cell in range(3):
            send_frame(request, cell)

    with serving(camera) as (host, _):
        sources = [f"http://{user}:hunter2@{host}/live?pwd=hunter2" for user in ("admin", "nobody")]
        saving = "--out", tmp_path / "out", "--save", "images,jsonl,csv,labels,crops"
        outcome = cli("predict", write_model(tmp_path), *sources, *saving)
    assert outcome.code == 2
    assert f"http://{host}/live frame 2" in outcome.out
    assert "401" in outcome.err and "1 of 2" in outcome.err
    written = [path for path in (tmp_path / "out").rglob("*") if path.is_file()]
    assert {path.suffix for path in written} == {".mp4", ".jsonl", ".csv", ".txt", ".jpg"}
    assert "hunter2" not in f"{outcome}{written}{[path.read_bytes() for path in written]}"


@pytest.mark.parametrize("start", ["rtsp://", "rtps://", "rtsp:/", "file://", ""])
def test_a_failed_address_leaves_no_password_in_its_error(model, start):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"{start}admin:hunter2@127.0.0.1:{deaf.getsockname()[1]}/live"
        with pytest.raises(ImageError, match=r"127\.0\.0\.1") as raised:
            model.predict(address)
    assert raised.value.__context__ is None
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize(
    ("platform", "camera", "expected"),
    [
        ("linux", 1, ("/dev/video1", "v4l2")),
        ("darwin", "0", ("0:none", "avfoundation")),
        ("win32", "camera:Front", ("video=Front", "dshow")),
    ],
)
def test_a_camera_opens_through_its_platforms_driver(model, tmp_path, monkeypatch, platform, camera, expected):
    container, opened = av.open(str(write_clip(tmp_path / "clip.mp4", scenes(4)))), []
    model.detector()
    monkeypatch.setattr(live, "sys", type("System", (), {"platform": platform}))
    monkeypatch.setattr(av, "formats_available", {expected[1]})
    monkeypatch.setattr(av, "open", lambda device, _, format, **__: opened.append((device, format)) or container)
    results = model.predict(camera)
    assert opened == [expected]
    assert cells(results)[-1] == 3
