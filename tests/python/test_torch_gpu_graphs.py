"""The graphs that the backend traces for a GPU, against eager mode. Without one, the cpu runs the same graphs."""

import sys
import weakref

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch_harness import Pair, check, fresh_compiler  # noqa: F401

import tegula.torch
from tegula import _core
from tegula.torch import cuts


@pytest.fixture(autouse=True)
def as_on_a_gpu(monkeypatch):
    for name, module in list(sys.modules.items()):
        if name.startswith("tegula.torch.") and hasattr(module, "is_on_gpu"):
            monkeypatch.setattr(module, "is_on_gpu", torch.is_tensor)


def saved_by(function, *arguments):
    """The tensors that the forward pass keeps for the backward one."""
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: saved.append(tensor) or tensor, lambda tensor: tensor):
        torch.compile(function, backend="tegula")(*arguments)
    return saved


@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_cross_entropy_stores_no_log_probabilities(monkeypatch, reduction, dtype):
    monkeypatch.setattr(cuts, "LEAST_SAVED_BYTES", 0)

    def loss(logits, labels):
        return functional.cross_entropy(logits.float().view(12, -1), labels, reduction=reduction)

    logits, labels = torch.randn(3, 4, 1031, dtype=dtype, requires_grad=True), torch.randint(1031, (12,))
    labels[3] = -100
    kernels = [kernel for report in check(loss, logits, labels) for part in report.explain() for kernel in part]
    assert sum("1031" in kernel.schedule for kernel in kernels) == 2
    assert sum("sum" in kernel.name for kernel in kernels if "1031" in kernel.schedule) == 1
    large = [tensor for tensor in saved_by(loss, logits, labels) if tensor.numel() == logits.numel()]
    assert [tensor.data_ptr() for tensor in large] == [logits.data_ptr()]


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("window", [(3, 2, 1), (2,), ((3, 2), (1, 2), 1, 2, True), (12, 3)])
def test_a_max_pool_after_a_relu_saves_nothing_of_the_images_size(layout, window):
    def pooled(x):
        return functional.max_pool2d(x.cumsum(1).relu(), *window).cumsum(1)

    x = torch.randint(-2, 3, (2, 5, 14, 17)).float().contiguous(memory_format=layout).requires_grad_()
    check(pooled, x)
    assert all(tensor.shape != x.shape for tensor in saved_by(pooled, x))


def test_pytorch_can_run_the_pool_and_its_gradient():
    x, window = torch.randn(2, 3, 9, 11, requires_grad=True), ([3, 2], [2], [1], [1, 2], True)
    expected = functional.max_pool2d(x, *window)
    maxima, taps = torch.ops.tegula.max_pool2d(x.detach(), *window)
    assert torch.equal(maxima, expected)
    found = torch.ops.tegula.max_pool2d_backward(maxima, taps, x.shape, *window)
    assert torch.equal(found, torch.autograd.grad(expected, x, maxima)[0])


def test_a_window_of_infinities_or_nans_has_eager_modes_winner():
    x = torch.tensor([-torch.inf, torch.nan, 1.0])[torch.randint(3, (2, 2, 9, 9))]
    x[0, 0] = -torch.inf
    check(lambda image: functional.max_pool2d(image, 3, 2, 1), x.requires_grad_())


def test_log_probabilities_that_are_picked_may_be_results_too():
    def both(logits, labels):
        logs = logits.log_softmax(1)
        return logs, logs.gather(1, labels), logs.gather(0, labels.clamp(max=5))

    check(both, torch.randn(6, 40, requires_grad=True), torch.randint(40, (6, 1)))


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("mean", [0, 100])
def test_batch_norms_join_the_moments_of_parts(memory_format, mean):
    model = nn.Sequential(nn.BatchNorm2d(6), nn.Tanh())
    image = (torch.randn(4, 6, 8, 10) + mean).contiguous(memory_format=memory_format)
    Pair(model, tolerance=2e-4).check(image.requires_grad_())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("kind", ["plain", "causal", "padded", "holes"])
def test_attention_saves_its_statistics(kind, dtype):
    queries = torch.randn(2, 4, 150, 32, dtype=dtype, requires_grad=True)
    keys, values = (torch.randn(2, 4, 150, 32, dtype=dtype, requires_grad=True) for _ in range(2))
    masks = {
        "padded": torch.arange(150) < torch.tensor([150, 60]).view(2, 1, 1, 1),
        "holes": torch.rand(150, 150) < 0.7,
    }

    def attend(*operands):
        return functional.scaled_dot_product_attention(*operands, is_causal=kind == "causal")

    check(attend, queries, keys, values, masks.get(kind))


def test_long_rows_of_an_odd_length_are_saved_with_gaps():
    def chain(x, first, second):
        return (x @ first).relu() @ second

    operands = [torch.randn(shape, requires_grad=True) for shape in [(9, 16), (16, 1027), (1027, 8)]]
    check(chain, *operands)
    assert {tensor.stride() for tensor in saved_by(chain, *operands) if tensor.shape == (9, 1027)} == {(1056, 1)}


def test_a_layer_norms_result_is_not_saved():
    model, x = nn.Sequential(nn.LayerNorm(48), nn.Linear(48, 8)), torch.randn(9, 48, requires_grad=True)
    check(model, x)
    assert [tensor.data_ptr() for tensor in saved_by(model, x) if tensor.numel() == x.numel()] == [x.data_ptr()]


def test_a_slice_is_read_where_it_lies():
    with tegula.torch.reports() as reports:
        check(torch.matmul, torch.randn(20, 96)[:, 32:64], torch.randn(32, 8))
    assert [len(kernels) for report in reports for kernels in report.explain()] == [1]


def test_a_large_step_frees_saved_tensors_as_it_goes(monkeypatch):
    monkeypatch.setattr(cuts, "LEAST_SAVED_BYTES", 0)
    model = nn.Sequential(*(layer for _ in range(48) for layer in (nn.Linear(16, 16), nn.LayerNorm(16), nn.Tanh())))
    x = torch.randn(200, 16)
    pair = Pair(model, tolerance=1e-3)
    assert [len(report.partitions) for report in pair.check(x)] == [4, 4]

    saved, alive, run = [], [], _core.Stage.__call__

    def keep(tensor):
        saved.append(weakref.ref(tensor.untyped_storage()))
        return tensor.detach()

    def count_and_run(*arguments):
        alive.append(sum(storage() is not None for storage in saved))
        run(*arguments)

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        loss = pair.compiled(x).sum()
    monkeypatch.setattr(_core.Stage, "__call__", count_and_run)
    loss.backward()
    assert alive[0] >= alive[1] > alive[2] > alive[3]


def test_dropout_masks_are_kept_apart():
    def twice(x):
        return functional.dropout(x, 0.5) * functional.dropout(x, 0.5).exp()

    check(twice, torch.randn(30, 40, requires_grad=True), kept=["tegula.dropout_mask"])
