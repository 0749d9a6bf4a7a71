"""YOLO targets and loss in your own PyTorch loop, with a DataLoader and mixed precision."""

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader

import yolosdk
from yolosdk.spec import DetectionSpec

SIZE = (64, 96)
spec = DetectionSpec.preset("yolov3-tiny", num_classes=2)
backend = yolosdk.get_backend("torch")


class Squares(torch.utils.data.Dataset):
    """One red or green square in each image."""

    def __len__(self):
        return 160

    def __getitem__(self, index):
        random = np.random.default_rng(index)
        left, top, colour = random.integers([SIZE[1] - 24, SIZE[0] - 24, 2])
        image = torch.zeros(3, *SIZE)
        image[colour, top : top + 24, left : left + 24] = 1
        return image, [[left, top, left + 24, top + 24]], [colour]


def collate(samples):
    images, boxes, classes = zip(*samples, strict=True)
    return torch.stack(images), backend.truths(boxes, classes)


class Detector(nn.Module):
    """Any network will do that gives [B, A * (5 + K), H, W] for each head of the spec."""

    def __init__(self):
        super().__init__()
        shapes = zip(spec.heads, spec.head_shapes(SIZE), strict=True)
        self.heads = nn.ModuleList(nn.Conv2d(3, shape[0], head.stride, head.stride) for head, shape in shapes)

    def forward(self, images):
        return [head(images) for head in self.heads]


def main():
    network = Detector().to(backend.device)
    optimizer, losses = torch.optim.Adam(network.parameters(), 0.003), []
    for images, truths in DataLoader(Squares(), batch_size=8, collate_fn=collate):
        with torch.autocast(torch.device(backend.device).type, torch.bfloat16):
            loss = backend.region_loss(spec, network(images.to(backend.device)), truths, input_size=SIZE)
        optimizer.zero_grad()
        loss.total.backward()
        optimizer.step()
        losses.append(loss.total.item())
    print(f"the loss went from {losses[0]:.1f} to {losses[-1]:.1f}")
    return losses


if __name__ == "__main__":
    main()
