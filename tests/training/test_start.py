from dataclasses import replace

import numpy as np
import pytest

import yolosdk
from tests.support import shared
from tests.training.small import small_model
from yolosdk.data import Dataset, open_dataset
from yolosdk.formats import StoredModel, initial_weights, read_model
from yolosdk.inference import Detector
from yolosdk.spec import ModelSpec
from yolosdk.training import named_recipe
from yolosdk.training.old_classes import model_labels, united_names, with_model_labels
from yolosdk.training.start import starting_model


def started(model, names, samples, recipe="cfg", size=None, **changes):
    notes = []
    chosen = named_recipe(recipe, model).overridden(changes)
    return starting_model(model, names, samples, chosen, size, 0, notes.append), " ".join(notes)


def test_w4_new_heads_keep_box_objectness_and_same_named_rows(dataset):
    spec = small_model(classes=4).spec.replace(names=("a", "Triangle", "b", "circle"))
    weights = initial_weights(spec.graph) | {"4.bias": np.arange(18, dtype=np.float32)}
    model, notes = started(StoredModel(spec, weights), dataset.names, dataset.split("train"))
    before, after = weights["4.weight"].reshape(2, 9, -1), model.weights["4.weight"].reshape(2, 8, -1)
    np.testing.assert_array_equal(after[:, [0, 1, 2, 3, 4, 5, 7]], before[:, [0, 1, 2, 3, 4, 8, 6]])
    assert model.weights["4.bias"].reshape(2, 8)[1, [4, 5, 7]].tolist() == [13, 17, 15]
    assert "heads at layers 4 replaced for 3 classes, 2 kept" in notes


def test_w5_a_backbone_is_completed_and_reported(dataset):
    spec = small_model().spec
    backbone = {name: tensor for name, tensor in initial_weights(spec.graph, 9).items() if name.startswith("0.")}
    model, notes = started(StoredModel(spec, backbone), dataset.names, dataset.split("train"))
    np.testing.assert_array_equal(model.complete().weights["0.weight"], backbone["0.weight"])
    assert "1 layers loaded, and 2 initialised" in notes


def test_anchors_are_fitted_only_where_the_old_ones_fit_badly(dataset):
    spec = small_model().spec
    given = StoredModel(spec, initial_weights(spec.graph))
    kept, _ = started(given, dataset.names, dataset.split("train"), "tuned")
    assert kept.spec.detection.heads[0].anchors == spec.detection.heads[0].anchors
    fitted, notes = started(given, dataset.names, dataset.split("train"), "tuned", size=256)
    assert "new anchors" in notes
    assert all(35 < side < 110 for size in fitted.spec.detection.heads[0].anchors.sizes_px for side in size)


@pytest.mark.parametrize(
    ("image", "expected"), [((480, 640), (320, 416)), ((640, 480), (416, 320)), ((375, 1242), (192, 640))]
)
def test_the_tuned_input_has_the_images_aspect(dataset, image, expected):
    samples = [replace(sample, size=image) for sample in dataset.split("train")]
    given = StoredModel(ModelSpec.preset("yolov3-tiny", width=0.1), {})
    assert started(given, dataset.names, samples, "tuned", anchors="keep")[0].spec.input_size == expected


@pytest.mark.parametrize("name", ["yolov2", "yolov3-tiny", "yolov4-tiny"])
def test_a_tuned_model_exports_to_darknet_with_the_same_detections(dataset, name):
    model = yolosdk.load(ModelSpec.preset(name, width=0.125), imgsz=64, backend="torch")
    model.train(dataset, epochs=1)
    model.export("out/tuned.weights")
    image = dataset.split("val")[0].image
    [ours], [back] = (
        each.predict(image, conf=1e-4) for each in (model, yolosdk.load("out/tuned.cfg", backend="torch"))
    )
    assert len(ours)
    np.testing.assert_allclose(back.xyxy, ours.xyxy, atol=1e-3)
    np.testing.assert_allclose(back.confidence, ours.confidence, atol=1e-6)


def test_the_starting_model_labels_its_own_classes_but_not_the_new_objects():
    stored = read_model(shared("data/models/yolo-fastest/yolo-fastest-1.1.cfg"))
    [sample] = [each for each in open_dataset(shared("data/datasets/voc100")).split("all") if each.id == "2007_000027"]
    detector = Detector.build(stored, yolosdk.get_backend("torch"))

    def labelled(box):
        dataset = Dataset(
            ("statue",), {"train": [replace(sample, boxes=np.array([box], float), classes=np.array([0]))]}
        )
        names = united_names(stored.spec, dataset)
        return [names[index] for index in with_model_labels(dataset, names, model_labels(detector, dataset))[0].classes]

    assert labelled([0, 0, 50, 50]) == ["statue", "person"]
    assert labelled(sample.boxes[0]) == ["statue"]
