"""Train your own network with yolosdk's loss, in one XLA step: here, to find the bright squares in each image."""

import keras
import tensorflow as tf

import yolosdk
from yolosdk.spec import AnchorSet, DetectionSpec, Head

SIDE, BATCH = 64, 8


def squares(number: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Make an image with up to two squares, their boxes and their classes."""
    count = number % 3
    corners = tf.random.stateless_uniform((count, 2), (number, 0), 0, SIDE - 16)
    pixels = tf.range(SIDE, dtype=tf.float32)
    inside = tf.cast((pixels >= corners[..., None]) & (pixels < corners[..., None] + 16), tf.float32)
    image = tf.einsum("ny,nx->yx", inside[:, 1], inside[:, 0])[..., None]
    return image, tf.concat([corners, corners + 16], 1), tf.zeros([count])


def main() -> None:
    backend = yolosdk.get_backend("tf")
    spec = DetectionSpec(num_classes=1, heads=[Head(stride=8, anchors=AnchorSet(sizes_px=[(16, 16)], mask=[0]))])

    batches = tf.data.Dataset.range(61 * BATCH).map(squares).ragged_batch(BATCH)
    batches = batches.map(lambda images, boxes, classes: (images, backend.truths(boxes, classes)))

    keras.utils.set_random_seed(0)
    trunk = [keras.layers.Conv2D(16, 5, strides=2, padding="same", activation="relu") for _ in range(3)]
    network = keras.Sequential([keras.Input((SIDE, SIDE, 1)), *trunk, keras.layers.Conv2D(5 + spec.num_classes, 1)])
    optimizer = keras.optimizers.Adam(0.01)

    @tf.function(jit_compile=True)
    def train_step(images, truths):
        with tf.GradientTape() as tape:
            loss = backend.region_loss(spec, [network(images)], truths, channels_last=True)
        optimizer.apply(tape.gradient(loss.total, network.trainable_variables), network.trainable_variables)
        return loss.total

    for step, (images, truths) in enumerate(batches):
        loss = train_step(images, truths)
        if step % 20 == 0:
            print(f"step {step}: loss {loss:.2f}")


if __name__ == "__main__":
    main()
