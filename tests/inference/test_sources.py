from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from yolosdk.errors import ImageError
from yolosdk.inference.sources import find_inputs, public_address


@pytest.fixture
def tree(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ["a/2.JPG", "a/1.png", "a/3.mp4", "a/4.heic", "a/1.xml", "a/._1.png", "a/b/5.jpg", "é/猫 [1].jpg", "7"]:
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).touch()


def names(source):
    return [Path(origin.name).as_posix() for origin in find_inputs(source)]


def test_a_folder_gives_its_own_pictures_and_videos_by_name(tree):
    assert names("a") == ["a/1.png", "a/2.JPG", "a/3.mp4", "a/4.heic"]
    assert [origin.kind for origin in find_inputs("a")] == ["image", "image", "video", "image"]


def test_globs_reach_into_folders_and_an_existing_name_is_never_a_glob_or_a_camera(tree):
    assert names("a/**/*.jpg") == ["a/b/5.jpg"]
    assert names("é/猫 [1].jpg") == names("é") == ["é/猫 [1].jpg"]
    assert [origin.kind for origin in find_inputs(["7", "8", "camera:Front"])] == ["image", "camera", "camera"]
    assert names(7) == ["camera:7"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (".", r"no images or videos.*\*\*"),
        ("a/*.bmp", "no image or video matches"),
        ("", "empty"),
        (None, "NoneType"),
        ([[0, 1]], "type int"),
    ],
)
def test_a_source_that_gives_nothing_is_an_error(tree, source, message):
    with pytest.raises(ImageError, match=message):
        names(source)


def test_c1_a_list_file_is_read_as_people_save_it(tree):
    Path("a/list.txt").write_bytes('\ufeff1.png \r\n\r\n# note\r\n"b\\5.jpg"\r\né/猫 [1].jpg'.encode())
    assert names("a/list.txt") == ["a/1.png", "a/b/5.jpg", "é/猫 [1].jpg"]


def test_a_list_file_opens_no_address_or_camera(tree):
    Path("list.txt").write_text("rtsp://admin:hunter2@127.0.0.1/live\n0\nlist.txt\n")
    inputs = list(find_inputs("list.txt"))
    assert [origin.kind for origin in inputs] == ["image"] * 3
    assert "hunter2" not in repr([(origin.name, origin.target) for origin in inputs])


@given(st.binary(max_size=60) | st.text(max_size=400).map(str.encode))
def test_any_list_file_gives_inputs_or_a_named_error(tmp_path_factory, content):
    path = tmp_path_factory.getbasetemp() / "fuzz.txt"
    path.write_bytes(content)
    try:
        assert {origin.kind for origin in find_inputs(path)} <= {"image", "video"}
    except ImageError as error:
        assert "fuzz.txt" in str(error)


@pytest.mark.parametrize(
    ("address", "shown"),
    [
        ("rtsp://admin:hunter2@camera:554/live", "rtsp://camera:554/live"),
        ("rtsp://admin:hun@ter/2@camera/live", "rtsp://camera/live"),
        ("rtsp://admin:hunter2#?@camera/live", "rtsp://hidden"),
        ("http://camera/video?user=a&pwd=hunter2", "http://camera/video"),
        ("http://camera/video?pwd=x@hunter2", "http://hidden"),
        ("rtsp://camera/user=admin_password=hunter2_channel=1", "rtsp://camera/user=admin_"),
        (Path("rtsp://admin:hunter2@camera/live"), "rtsp://camera/live"),
        (" 'rtsp://admin:hunter2@camera/live", "rtsp://camera/live"),
        ("admin:hunter2@camera/live", "camera/live"),
    ],
)
def test_an_address_is_named_without_its_password(address, shown):
    [origin] = find_inputs(address)
    assert (origin.kind, origin.name) == ("address", shown)
    assert "hunter2" not in repr(origin)


@given(st.text(max_size=8), st.text(max_size=8))
def test_no_spelling_of_a_password_shows(before, after):
    assert "hunter2" not in public_address(f"rtsp://admin:{before}hunter2{after}@camera/live")
    assert "hunter2" not in public_address(f"http://camera/live?pwd={before}hunter2{after}")
