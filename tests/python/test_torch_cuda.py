"""What the backend does only on CUDA: graphs, the caller's capture, and PyTorch's TF32 flags."""

import pytest
import torch
from torch import nn

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch has no CUDA device")


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def lookup():
    return nn.Sequential(nn.Embedding(50, 64), nn.Linear(64, 96), nn.GELU(), nn.Linear(96, 8)).cuda()


def new_ids():
    return torch.randint(50, (4, 9), device="cuda")


def test_a_replay_follows_tensors_that_move():
    model = lookup()
    compiled = torch.compile(model, backend="tegula")
    inputs = [new_ids() for _ in range(40)]
    for ids, result in zip(inputs, [compiled(ids) for ids in inputs], strict=True):
        torch.testing.assert_close(result, model(ids))


def test_the_caller_may_capture_a_call():
    model, ids = lookup(), new_ids()
    compiled = torch.compile(model, backend="tegula")
    compiled(ids)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = compiled(ids)
    for _ in range(3):
        ids.copy_(new_ids())
        compiled(new_ids())
        graph.replay()
        torch.testing.assert_close(result, model(ids))


def test_each_kind_of_product_follows_its_own_tf32_flag(monkeypatch):
    def products(image, filters, matrix):
        return nn.functional.conv2d(image, filters), matrix @ matrix

    operands = [torch.randn(shape, device="cuda") for shape in [(2, 64, 16, 16), (64, 64, 3, 3), (128, 128)]]
    exact = products(*(each.double() for each in operands))
    compiled = torch.compile(products, backend="tegula")
    for flags in [(True, False), (False, False), (False, True)]:
        monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", flags[0])
        monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", flags[1])
        for ours, theirs, is_rounded in zip(compiled(*operands), exact, flags, strict=True):
            error = (ours - theirs).norm() / theirs.norm()
            assert 2e-5 < error < 2e-3 if is_rounded else error < 2e-6
