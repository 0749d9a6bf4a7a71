"""The loss inside a user's own PyTorch code."""

import runpy

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import yolosdk
from benchmarks.dense_loss import dense_loss
from benchmarks.loss_work import Work
from tests.support import ROOT
from yolosdk.spec import BoxLoss, Loss

WORK = Work("yolov3-tiny", classes=3, batch=2, size=(64, 96), boxes=5)


@pytest.fixture
def backend():
    return yolosdk.get_backend("torch", device="cpu", compile=False)


def heads_of(work, **options):
    return [torch.tensor(head).to(**options).requires_grad_() for head in work.heads]


def gradients(loss, heads):
    return torch.autograd.grad(loss, heads)


def test_the_gradient_is_that_of_plain_autodiff(backend):
    work = Work(classes=4, batch=3, size=(96, 128), boxes=40)
    heads, (boxes, classes) = heads_of(work), map(torch.tensor, work.truths)
    ours = backend.region_loss(work.spec, heads, backend.truths(boxes, classes)).total
    plain = dense_loss(work.spec, heads, boxes, classes, work.size)
    torch.testing.assert_close(ours, plain)
    torch.testing.assert_close(gradients(ours, heads), gradients(plain, heads))


@pytest.mark.parametrize("preset", ["yolov2", "yolov3", "yolov4"])
def test_nothing_waits_for_the_host(preset):
    work, backend = Work(preset, classes=3, batch=2, size=(64, 96)), yolosdk.get_backend("torch", device="meta")
    heads = heads_of(work, device="meta")
    boxes, classes = (torch.tensor(array, device="meta") for array in work.truths)
    for truths in (
        backend.truths(boxes, classes),
        backend.truths([boxes[0], boxes[1, :0]], [classes[0], classes[1, :0]]),
    ):
        targets = backend.build_targets(work.spec, truths, input_size=work.size)
        assert all(array.is_meta for array in targets.dense())
        for given in (truths, targets):
            found = gradients(backend.region_loss(work.spec, heads, given, seen=1).total, heads)
            assert [(each.shape, each.is_meta) for each in found] == [(head.shape, True) for head in heads]
    assert backend.reorg(torch.empty(1, 4, 4, 4, device="meta")).shape == (1, 16, 2, 2)


def test_a_callers_own_fullgraph_compile_follows_the_spec(backend):
    heads, truths = heads_of(WORK), backend.truths(*map(list, WORK.truths))

    def total(spec):
        return backend.region_loss(spec, heads, truths, input_size=WORK.size).total

    compiled = torch.compile(total, fullgraph=True, backend="aot_eager")
    for spec in (WORK.spec, WORK.spec.with_heads(loss=Loss(box=BoxLoss(weight=3)))):
        torch.testing.assert_close(gradients(compiled(spec), heads), gradients(total(spec), heads))


def test_many_sizes_and_box_counts_compile_a_few_times(backend, monkeypatch):
    graphs, compile_ = [], torch.compile

    def count(graph, _):
        graphs.append(graph)
        return graph.forward

    monkeypatch.setattr(
        torch,
        "compile",
        lambda function, **options: compile_(function, fullgraph=True, dynamic=options.get("dynamic"), backend=count),
    )
    compiled = yolosdk.get_backend("torch", device="cpu", compile=True)
    for number, side in enumerate([96, 96, 128, 160, 64, 192, 224, 96, 256, 128]):
        work = Work(
            "yolov3-tiny", classes=3, batch=2 + number // 5, size=(side, side + 32 * (number % 3)), boxes=1 + 7 * number
        )
        heads, truths = heads_of(work), list(map(list, work.truths))
        found, expected = (
            each.region_loss(work.spec, heads, each.truths(*truths)).total for each in (compiled, backend)
        )
        torch.testing.assert_close(found, expected)
    assert len(graphs) <= 4


@pytest.mark.parametrize(("device", "compiles"), [("cpu", True), ("meta", False)])
def test_a_long_run_compiles_unasked_on_the_cpu_alone(device, compiles):
    assert yolosdk.get_backend("torch", device=device).for_calls(10**6, 1000).config.compile is compiles
    assert yolosdk.get_backend("torch", device=device, compile=True).for_calls(1, 1000).config.compile is True


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_mixed_precision_computes_in_float32(backend, dtype):
    low, truths = heads_of(WORK, dtype=dtype), backend.truths(*map(list, WORK.truths))
    wide = [head.detach().float().requires_grad_() for head in low]
    with torch.autocast("cpu", dtype):
        found = backend.region_loss(WORK.spec, low, truths).total
    expected = backend.region_loss(WORK.spec, wide, truths).total
    assert found.dtype == torch.float32 and found == expected
    torch.testing.assert_close(gradients(found, low), tuple(each.to(dtype) for each in gradients(expected, wide)))


def test_channels_last_memory_gives_a_gradient_in_that_layout(backend):
    plain, last = heads_of(WORK), heads_of(WORK, memory_format=torch.channels_last)
    truths = backend.truths(*map(list, WORK.truths))
    found, expected = (gradients(backend.region_loss(WORK.spec, heads, truths).total, heads) for heads in (last, plain))
    torch.testing.assert_close(found, expected)
    assert found[0].is_contiguous(memory_format=torch.channels_last)


class Collate:
    def __init__(self, backend):
        self.backend = backend

    def __call__(self, images):
        truths = self.backend.truths(*zip(*images, strict=True))
        return self.backend.build_targets(WORK.spec, truths, input_size=WORK.size)


def test_targets_can_be_built_in_a_loaders_worker(backend):
    images, heads = list(zip(*WORK.truths, strict=True)), heads_of(WORK)
    [targets] = DataLoader(images, batch_size=2, num_workers=1, collate_fn=Collate(backend))
    expected = backend.region_loss(WORK.spec, heads, backend.truths(*map(list, WORK.truths))).total
    assert backend.region_loss(WORK.spec, heads, targets).total == expected


def test_a_gradient_that_is_kept_is_not_overwritten_by_the_next(backend):
    work = Work("yolov3-tiny", batch=4)
    heads, truths = heads_of(work), backend.truths(*map(list, work.truths))
    view = gradients(backend.region_loss(work.spec, heads, truths).total, heads)[1][2:].numpy()
    before = view.copy()
    for scale in (2, 3):
        gradients(backend.region_loss(work.spec, heads, truths).total * scale, heads)
    np.testing.assert_array_equal(view, before)


def test_the_example_learns():
    torch.manual_seed(0)
    losses = runpy.run_path(str(ROOT / "examples/torch_loop.py"))["main"]()
    assert losses[-1] < 0.9 * losses[0]
