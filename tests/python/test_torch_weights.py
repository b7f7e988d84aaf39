"""Weights are constants for inference, and yet any change to them shows."""

import copy
import gc
import io
import weakref

import numpy as np
import pytest
import torch
from torch import nn
from torch_harness import DEVICE, assert_same, compiled, fresh_compiler  # noqa: F401

import tegula.torch

pytestmark = pytest.mark.skipif(DEVICE != "cpu", reason="on CUDA, weights are inputs")


class Served:
    def __init__(self, model=None):
        self.model = (model or nn.Sequential(nn.Linear(6, 20), nn.BatchNorm1d(20))).eval()
        self.function, self.x = compiled(self.model), torch.randn(3, 6)

    @torch.no_grad()
    def __call__(self):
        """Checks a call, and returns its report, which is another for each compilation."""
        with tegula.torch.reports() as reports:
            assert_same(self.function(self.x), self.model(self.x))
        return reports[0]

    def is_frozen(self):
        """The norm's scale is then worked out ahead."""
        return not any("sqrt" in kernel.name for kernel in self().explain()[0])


def step(model):
    for each in model.parameters():
        each.grad = torch.ones_like(each)
    torch.optim.SGD(model.parameters(), 0.1).step()


CHANGES = {
    "step": step,
    "load": lambda model: model.load_state_dict(Served().model.state_dict()),
    "assign": lambda model: setattr(model[0].weight, "data", torch.randn(20, 6)),
    "replace": lambda model: setattr(model[0], "weight", nn.Parameter(torch.randn(20, 6))),
    "scale": lambda model: model[0].weight.data.mul_(2),
    "element": lambda model: model[0].weight.data.__setitem__((7, 2), 9),
    "exchange": lambda model: model[0].weight.data.copy_(model[0].weight.flip(0)),
    "buffer": lambda model: model[1].running_var.data.add_(1),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_shows(change):
    served = Served()
    assert served.is_frozen()
    CHANGES[change](served.model)
    assert served.is_frozen()


def test_reading_the_weights_packs_nothing_again():
    served = Served()
    first = served()
    torch.save(served.model.state_dict(), io.BytesIO())
    served.model[0].weight.data_ptr()
    assert served() is first


def test_a_change_shows_in_every_graph():
    one = Served()
    other = Served(nn.Sequential(one.model[0], nn.Tanh()))
    one(), other()
    CHANGES["element"](one.model)
    one(), other()


def test_modules_of_one_class_each_keep_their_own():
    one, other = Served(), Served()
    first = one(), other()
    assert (one(), other()) == first and one.is_frozen() and other.is_frozen()


def test_weights_that_keep_changing_become_inputs_until_they_hold_still():
    served, reports = Served(), set()
    for _ in range(50):
        step(served.model)
        CHANGES["buffer"](served.model)
        reports.add(served())
    assert len(reports) <= 3 and not served.is_frozen()
    assert any(served.is_frozen() for _ in range(200))


@pytest.mark.parametrize("way", ["before", "after", "from_numpy"])
def test_a_write_through_numpy_shows(way):
    served = Served()
    weight = served.model[0].weight
    if way == "after":
        served()
    array = weight.detach().numpy()
    if way == "from_numpy":
        weight.data = torch.from_numpy(array := np.array(array))
    for _ in range(2):
        served()
        array[3, 3] += 1
    served()


@pytest.mark.parametrize("mmap", [False, True])
def test_a_checkpoints_own_tensors_become_constants(tmp_path, mmap):
    served = Served()
    torch.save(copy.deepcopy(served.model).state_dict(), tmp_path / "weights.pt")
    served.model.load_state_dict(torch.load(tmp_path / "weights.pt", mmap=mmap), assign=True)
    assert served.is_frozen()
    CHANGES["element"](served.model)
    served()


def test_the_weights_are_freed_with_the_module():
    served = Served(nn.Sequential(nn.Linear(6, 20)))
    references = [weakref.ref(served()), *(weakref.ref(each.untyped_storage()) for each in served.model.parameters())]
    del served
    gc.collect()
    assert [each() for each in references] == [None] * 3
