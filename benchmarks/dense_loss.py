"""pjreddie's YOLOv3 loss as it is usually ported: dense targets, eager PyTorch, plain autodiff.

It is the peer on a GPU. It has no Python loop over images or boxes, and it checks our gradient at full size.
"""

import torch
from torch.nn.functional import binary_cross_entropy_with_logits as bce


def dense_loss(spec, heads, boxes, classes, input_size):
    """Give the mean loss for boxes [B, M, 4] and classes [B, M], all of them valid."""
    (batch, count), device = classes.shape, boxes.device
    centre, size = (boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]
    anchors = torch.tensor(spec.heads[0].anchors.sizes_px, device=device)
    shared = torch.minimum(size[:, :, None], anchors).prod(-1)
    best = (shared / (size.prod(-1)[..., None] + anchors.prod(-1) - shared)).argmax(-1)
    total = 0
    for head, raw in zip(spec.heads, heads, strict=True):
        mask, (rows, columns) = torch.tensor(head.anchors.mask, device=device), raw.shape[2:]
        z = raw.view(batch, len(mask), -1, rows * columns).transpose(2, 3).flatten(1, 2)
        with torch.no_grad():
            ys, xs = torch.meshgrid(
                torch.arange(rows, device=device), torch.arange(columns, device=device), indexing="ij"
            )
            cell = torch.stack([xs, ys], -1).view(-1, 2).repeat(len(mask), 1)
            prior = anchors[mask].repeat_interleave(rows * columns, 0)
            middle, sides = (cell + z[..., :2].sigmoid()) * head.stride, prior * z[..., 2:4].exp()
            low = torch.maximum((middle - sides / 2)[:, :, None], boxes[:, None, :, :2])
            high = torch.minimum((middle + sides / 2)[:, :, None], boxes[:, None, :, 2:])
            overlap = (high - low).clamp(min=0).prod(-1)
            iou = overlap / (sides.prod(-1)[..., None] + size.prod(-1)[:, None] - overlap)
            ignored = iou.amax(-1) > head.assignment.ignore_iou

            mine, anchor = (best[..., None] == mask).max(-1)
            place = (centre / head.stride).long()
            slot = (anchor * rows + place[..., 1]) * columns + place[..., 0]
            order = torch.where(mine, torch.arange(count, device=device), -1)
            owner = torch.full(z.shape[:2], -1, device=device).scatter_reduce(1, slot, order, "amax")
            positive, pick = owner >= 0, owner.clamp(min=0)[..., None].expand(-1, -1, 2)
            own_size = size.gather(1, pick)
            offset = torch.where(positive[..., None], centre.gather(1, pick) / head.stride - cell, 0)
            scale, boost = (own_size / prior).log(), 2 - own_size.prod(-1) / (input_size[0] * input_size[1])
            labels = torch.zeros(batch, z.shape[1] * spec.num_classes, device=device)
            labels = labels.scatter_reduce(1, slot * spec.num_classes + classes, mine.float(), "amax").view(
                batch, z.shape[1], -1
            )
        box = bce(z[..., :2], offset, reduction="none") + (z[..., 2:4] - scale) ** 2 / 2
        total = total + ((box.sum(-1) * boost + bce(z[..., 5:], labels, reduction="none").sum(-1)) * positive).sum()
        total = total + (bce(z[..., 4], positive.float(), reduction="none") * (positive | ~ignored)).sum()
    return total / batch
