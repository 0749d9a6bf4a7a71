"""Train your own Keras model with `fit`, under mixed precision: here, to find one bright square in each image."""

import keras
import numpy as np

from yolosdk.spec import AnchorSet, DetectionSpec, Head
from yolosdk_tf.losses import head_losses

SIDE = 64


def squares(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Give images, and rows of x1, y1, x2, y2 and class. Rows of zeros are padding."""
    random, images, rows = np.random.default_rng(0), np.zeros((count, SIDE, SIDE, 1)), np.zeros((count, 4, 5))
    for image, own in zip(images, rows, strict=True):
        (x, y), side = random.integers(SIDE - 30, size=2), random.integers(8, 30)
        image[y : y + side, x : x + side], own[0] = 1, (x, y, x + side, y + side, 0)
    return images, rows


def main() -> None:
    sizes = [(12, 12), (24, 24)]
    heads = [Head(stride=8 << index, anchors=AnchorSet(sizes_px=sizes, mask=[index])) for index in range(2)]
    spec = DetectionSpec(num_classes=1, heads=heads)

    keras.utils.set_random_seed(0)
    features = [keras.Input((SIDE, SIDE, 1))]
    for _ in range(4):
        layer = keras.layers.Conv2D(16, 5, strides=2, padding="same", activation="relu", dtype="mixed_bfloat16")
        features.append(layer(features[-1]))
    model = keras.Model(features[0], [keras.layers.Conv2D(5 + spec.num_classes, 1)(x) for x in features[3:]])

    images, rows = squares(128)
    model.compile(keras.optimizers.Adam(0.01), loss=head_losses(spec))
    history = model.fit(images, [rows] * len(spec.heads), batch_size=8, epochs=4, verbose=0)
    for epoch, loss in enumerate(history.history["loss"]):
        print(f"epoch {epoch}: loss {loss:.2f}")


if __name__ == "__main__":
    main()
