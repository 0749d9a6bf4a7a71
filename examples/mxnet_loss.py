"""Train your own Gluon network with yolosdk's loss: here, to find one bright square in each image."""

import numpy as np

import yolosdk
from yolosdk.spec import AnchorSet, DetectionSpec, Head
from yolosdk_mxnet.framework import autograd, gluon, mx, nd

SIDE, BATCH = 64, 8


def squares(random: np.random.Generator) -> tuple[np.ndarray, list[np.ndarray]]:
    images, boxes = np.zeros((BATCH, 3, SIDE, SIDE), np.float32), []
    for image in images:
        (x, y), side = random.integers(SIDE - 24, size=2), random.integers(10, 24)
        image[:, y : y + side, x : x + side] = 1
        boxes.append(np.array([[x, y, x + side, y + side]]))
    return images, boxes


def main() -> None:
    backend, random = yolosdk.get_backend("mxnet", device="cpu"), np.random.default_rng(0)
    spec = DetectionSpec(num_classes=1, heads=[Head(stride=8, anchors=AnchorSet(sizes_px=[(16, 16)], mask=[0]))])

    mx.random.seed(0)
    network = gluon.nn.HybridSequential()
    network.add(*[gluon.nn.Conv2D(16, 5, strides=2, padding=2, activation="relu") for _ in range(3)])
    network.add(gluon.nn.Conv2D(5 + spec.num_classes, 1))
    network.initialize(mx.init.Xavier())
    network.hybridize()
    trainer = gluon.Trainer(network.collect_params(), "adam", {"learning_rate": 0.01})

    for step in range(61):
        images, boxes = squares(random)
        truths = backend.truths(boxes, [[0]] * BATCH)
        with autograd.record():
            loss = backend.region_loss(spec, [network(nd.array(images))], truths)
        loss.per_image.backward()
        trainer.step(BATCH)
        if step % 20 == 0:
            print(f"step {step}: loss {loss.total.asscalar():.2f}")


if __name__ == "__main__":
    main()
