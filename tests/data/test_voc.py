import numpy as np
import pytest
from PIL import Image

from tests.data.making import labels_of, only, opened, picture, voc_object, voc_xml, write
from yolosdk.data import open_dataset
from yolosdk.errors import DataError, ImageError, YoloSdkWarning


def single(root, xml, image=None, **options):
    return opened(write(root, {"Annotations/a.xml": xml, "JPEGImages/a.jpg": image}), **options)


def test_d1_zero_fractions_and_empty_boxes(tmp_path):
    boxes = (0, 11, 31, 41), (45.7, 11, 61, 41), (20, 20, 20, 20)
    write(tmp_path, {"a.xml": voc_xml(*(voc_object(box=box) for box in boxes)), "a.jpg": None})
    with pytest.warns(YoloSdkWarning, match=r"clipped to their image: 1 \(first: .*a\.xml"):
        dataset = open_dataset(tmp_path)
    sample = only(dataset)
    assert sample.boxes == pytest.approx(np.array([[0, 10, 30, 40], [44.7, 10, 60, 40]]))
    assert sample.difficult is None and sample.as_stated.boxes[:, 0] == pytest.approx([-1, 44.7])
    assert dataset.repairs == {"boxes clipped to their image": 1, "boxes of zero size, dropped": 1}
    with pytest.raises(DataError, match="needs repairs"):
        open_dataset(tmp_path, strict=True)


def test_swapped_and_outside_boxes(tmp_path):
    dataset = single(tmp_path, voc_xml(voc_object(box=(51, 21, 11, 41)), voc_object(box=(201, 1, 221, 9))))
    assert only(dataset).boxes.tolist() == [[10, 20, 50, 40]]
    assert dataset.repairs == {"boxes with swapped corners": 1, "boxes outside their image, dropped": 1}


@pytest.mark.parametrize("size", [(0, 0), None, (640, 480), ("", "Unspecified")])
def test_d2_the_real_size_is_used(tmp_path, size):
    dataset = single(tmp_path, voc_xml(voc_object(), size=size))
    assert only(dataset).size == (50, 100) and dataset.repairs == {"image sizes absent or wrong": 1}


def test_d3_corners_are_read_by_name_and_parts_are_no_objects(tmp_path):
    part = "<part><name>head</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>5</xmax><ymax>5</ymax></bndbox></part>"
    box = "<bndbox><xmin>11</xmin><xmax>31</xmax><ymin>12,5</ymin><ymax> 41 </ymax></bndbox>"
    dataset = single(tmp_path, voc_xml(f"<object>{part}<name>cat</name><difficult>1</difficult>{box}</object>"))
    assert labels_of(dataset) == {"a": [("cat", 10, 11.5, 30, 40)]} and only(dataset).difficult.tolist() == [True]


def test_d4_spellings_match_and_typos_do_not(tmp_path):
    xml, names = voc_xml(*map(voc_object, ("Car", "car ", "Cra"))), ["Car", "Traffic Light"]
    with pytest.raises(DataError, match=r"a\.xml: the class 'Cra' is not one of Car, Traffic Light"):
        single(tmp_path, xml, names=names)
    dataset = single(tmp_path, xml, names=names, skip_unknown=True)
    assert only(dataset).classes.tolist() == [0, 0] and dataset.repairs["objects of unknown classes, skipped"] == 1
    assert only(single(tmp_path, xml, names=["car", "Car", "Cra"])).classes.tolist() == [1, 0, 2]
    assert only(single(tmp_path, xml, names=names, merge={"Cra": "Car"})).classes.tolist() == [0, 0, 0]
    assert single(tmp_path, xml).names == ("Car", "Cra")


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_i1_boxes_on_the_stored_pixels_turn_with_them(tmp_path, orientation):
    stored, exif = np.zeros((20, 40), np.uint8), Image.Exif()
    stored[2:8, 24:36], exif[0x0112] = 255, orientation
    Image.fromarray(stored).save(tmp_path / "a.jpg", exif=exif, quality=100)
    write(tmp_path, {"a.xml": voc_xml(voc_object(box=(25, 3, 37, 9)), size=(40, 20))})
    for exif_on, size, repairs in (
        (True, (40, 20), {"sizes stated before the EXIF rotation": 1}),
        (False, (20, 40), {}),
    ):
        dataset = opened(tmp_path, exif=exif_on)
        sample = only(dataset)
        rows, columns = np.nonzero(sample.read(1)[..., 0] > 128)
        assert sample.boxes.tolist() == [[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]]
        assert sample.size == size and dataset.repairs == repairs


@pytest.mark.parametrize("content", [b"", picture(size=(400, 300))[:3000]], ids=["empty", "cut"])
def test_i5_a_damaged_image_is_an_error_or_a_counted_skip(tmp_path, cli, content):
    xml = voc_xml(voc_object())
    write(tmp_path, {"a.xml": xml, "a.jpg": None, "b.xml": xml, "b.jpg": content})
    with pytest.raises(ImageError, match=r"b\.jpg"):
        [sample.read() for sample in opened(tmp_path).split("all")]
    outcome = cli("data", "check", tmp_path)
    assert outcome.code == 2 and "b.jpg" in outcome.err
    dataset = opened(tmp_path, skip_bad_images=True)
    assert only(dataset).id == "a" and dataset.repairs == {"damaged images, skipped": 1}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_entities_are_refused(tmp_path, encoding):
    entities = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))
    xml = f'<!DOCTYPE annotation [<!ENTITY e0 "x">{entities}]>{voc_xml(voc_object("&e9;"))}'
    with pytest.raises(DataError, match="entities are refused"):
        single(tmp_path, xml.encode(encoding))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "iso-8859-1"])
def test_xml_is_read_in_the_encoding_that_it_declares(tmp_path, encoding):
    xml = f'<?xml version="1.0" encoding="{encoding}"?>\r\n<!-- x -->{voc_xml(voc_object("élan"))}'
    assert single(tmp_path, xml.encode(encoding)).names == ("élan",)


@pytest.mark.parametrize(
    ("xml", "message"),
    [
        ("<annotation>\n<object>", "line 2"),
        (voc_xml(voc_object(), voc_object(box=(1, 2, "x", 4))), "object 2: 'x' is not a finite number"),
        (voc_xml(voc_object(box=(1, 2, "1,234", 4))), "decimals or thousands"),
        (voc_xml("<object><name>cat</name></object>"), "no <bndbox>"),
        ("<annotations/>", "export the labels as PASCAL VOC"),
    ],
)
def test_faults_are_named(tmp_path, xml, message):
    with pytest.raises(DataError, match=message):
        single(tmp_path, xml)


def test_a_mask_never_stands_in_for_a_missing_image(tmp_path):
    files = {f"Annotations/{stem}.xml": voc_xml(voc_object()) for stem in "ab"}
    write(tmp_path, files | dict.fromkeys(["JPEGImages/a.jpg", "SegmentationClass/a.png", "SegmentationClass/b.png"]))
    dataset = opened(tmp_path)
    assert only(dataset).image == tmp_path / "JPEGImages/a.jpg" and dataset.repairs == {"missing images": 1}


def test_the_stated_file_name_serves_where_the_stems_differ(tmp_path):
    files = {f"xml/{n}.xml": voc_xml(voc_object(), extra=f"<filename>C:\\x\\p{n}.jpg</filename>") for n in (1, 2)}
    assert labels_of(opened(write(tmp_path, files | {"pics/p1.jpg": None, "pics/p2.jpg": None}))).keys() == {"p1", "p2"}


def test_labels_open_without_images_only_on_request(tmp_path):
    write(tmp_path, {"a.xml": voc_xml(voc_object())})
    with pytest.raises(DataError, match="images=FOLDER"):
        opened(tmp_path)
    assert only(opened(tmp_path, need_images=False)).size == (50, 100)


def test_years_open_together(tmp_path, monkeypatch):
    for year, splits in {"2007": {"train": "a", "val": "b", "test": "c"}, "2012": {"train": "d", "val": "e"}}.items():
        files = {
            "ImageSets/Main/cat_train.txt": "a -1\n",
            "ImageSets/Main/trainval.txt": "\n".join([*splits.values()][:2]),
        }
        for split, stem in splits.items():
            files |= {f"ImageSets/Main/{split}.txt": stem, f"Annotations/{stem}.xml": voc_xml(voc_object())}
            files[f"JPEGImages/{stem}.jpg"] = None
        write(tmp_path / f"VOCdevkit/VOC{year}", files)

    def stems(data):
        return {name: "".join(sample.id for sample in split) for name, split in opened(data).splits.items()}

    both = {"train": "ad", "val": "be", "test": "c", "trainval": "abde"}
    assert stems(f"voc:2007+2012,root={tmp_path}") == stems(tmp_path / "VOCdevkit") == both
    monkeypatch.chdir(tmp_path)
    assert stems("voc:2012")["train"] == "d"
    assert stems("voc:2007+2012,train=trainval,val=test") == both | {"train": "abde", "val": "c"}
    assert "val" not in stems("voc:2007+2012,train=trainval")
    with pytest.raises(DataError, match="no VOC2010"):
        opened("voc:2010")


def test_a_folder_for_each_video_with_the_same_stems(tmp_path):
    files = {f"labels/clip{n}/0.xml": voc_xml(voc_object(f"clip{n}")) for n in range(40)}
    dataset = opened(write(tmp_path, files | {f"frames/clip{n}/0.jpg": None for n in range(40)}))
    samples = dataset.split("all")
    assert len({sample.id for sample in samples}) == 40
    assert all(dataset.names[sample.classes[0]] == sample.image.parent.name for sample in samples)
