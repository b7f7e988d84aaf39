"""Weights are read in place. With `freeze` they are packed, once for all graphs, and again after an update."""

import copy
import gc
import io
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from programs import python
from torch import nn
from torch_harness import DEVICE, assert_same, compiled, fresh_compiler  # noqa: F401

import tegula.torch

on_cpu = pytest.mark.skipif(DEVICE != "cpu", reason="it is about the host's memory")
either_way = pytest.mark.parametrize("freeze", [False, True])


class Served:
    def __init__(self, model=None, freeze=True):
        self.model = (model or nn.Sequential(nn.Linear(6, 20), nn.BatchNorm1d(20))).eval()
        self.function, self.x = compiled(self.model, options={"freeze": freeze}), torch.randn(3, 6)

    @torch.no_grad()
    def __call__(self):
        """Checks a call, and returns its report, which is another for each compilation."""
        with tegula.torch.reports() as reports:
            assert_same(self.function(self.x), self.model(self.x))
        return reports[0]

    def is_frozen(self):
        """The norm's scale is then worked out ahead."""
        return not any("sqrt" in kernel.name for kernel in self().explain()[0])


def step(model, **options):
    for each in model.parameters():
        each.grad = torch.ones_like(each)
    torch.optim.AdamW(model.parameters(), 0.1, **options).step()


def assign_twice(model):
    """The second storage may get the address of the one that was packed."""
    for _ in range(2):
        model[0].weight.data = torch.randn(20, 6)


UPDATES = {
    "step": step,
    "fused step": lambda model: step(model, fused=True),
    "load": lambda model: model.load_state_dict(Served().model.state_dict()),
    "assign": lambda model: setattr(model[0].weight, "data", torch.randn(20, 6)),
    "assign twice": assign_twice,
    "replace": lambda model: setattr(model[0], "weight", nn.Parameter(torch.randn(20, 6))),
    "element": lambda model: model[0].weight.detach().__setitem__((7, 2), 9),
    "buffer": lambda model: model[1].running_var.add_(1),
}


@either_way
@pytest.mark.parametrize("update", UPDATES)
def test_an_update_shows(update, freeze):
    served = Served(freeze=freeze)
    first = served()
    UPDATES[update](served.model)
    assert (served() is not first, served.is_frozen()) == (freeze, freeze)


def through_a_memmap(weight, folder):
    weight.detach().numpy().tofile(folder / "weight")
    array = np.memmap(folder / "weight", np.float32, "c", shape=tuple(weight.shape))
    weight.data = torch.from_numpy(array)
    return array


ALIASES = {
    "data": lambda weight, _: weight.data,
    "dlpack": lambda weight, _: torch.from_dlpack(weight.detach()),
    "numpy": lambda weight, _: weight.detach().numpy(),
    "storage": lambda weight, _: torch.empty(0).set_(weight.untyped_storage()[8:40]),
    "memmap": through_a_memmap,
}


@on_cpu
@pytest.mark.parametrize("way", ALIASES)
def test_by_default_even_a_write_that_pytorch_cannot_see_shows(way, tmp_path):
    model, x = nn.Linear(6, 20), torch.randn(3, 6)
    function, alias = compiled(model), ALIASES[way](model.weight, tmp_path)
    with torch.no_grad():
        before = function(x)
        alias[:] = 1
        assert_same(function(x), model(x))
        assert not torch.allclose(before, model(x))


def test_a_hidden_write_to_a_frozen_weight_shows_once_it_is_declared():
    served = Served()
    first = served()
    served.model[0].weight.data.mul_(2)
    torch.autograd.graph.increment_version(served.model[0].weight)
    assert served() is not first


@pytest.fixture
def frequent_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


@either_way
@pytest.mark.usefixtures("frequent_switches")
def test_threads_share_a_module_whose_storage_never_moves(freeze):
    model, x = nn.Sequential(nn.Linear(64, 256), nn.GELU(), nn.Linear(256, 64)), torch.randn(8, 64)
    function, addresses = compiled(model, options={"freeze": freeze}), [each.data_ptr() for each in model.parameters()]

    def count_changes(needs_gradients, calls=3000):
        with torch.set_grad_enabled(needs_gradients):
            first = function(x)
            assert_same(first, model(x))
            return sum(not torch.equal(function(x), first) for _ in range(calls))

    modes = [False, True, False]
    with ThreadPoolExecutor(len(modes)) as pool:
        for mode in modes:  # Dynamo cannot trace in one thread while another calls
            pool.submit(count_changes, mode, 0).result()
        assert list(pool.map(count_changes, modes)) == [0, 0, 0]
    assert not any(map(torch._C._is_cow_tensor, model.parameters()))
    assert [each.data_ptr() for each in model.parameters()] == addresses


@pytest.mark.usefixtures("frequent_switches")
def test_frozen_weights_may_be_replaced_while_other_threads_call():
    model, x = nn.Linear(64, 64, bias=False), torch.ones(2, 64)
    function, versions = compiled(model, options={"freeze": True}), range(1, 12)

    @torch.no_grad()
    def serve(replaces):
        seen = set()
        for version in versions:
            if replaces:
                model.weight.data = torch.full_like(model.weight, version)
            for _ in range(20):
                (mean,) = (function(x) / 64).unique().tolist()
                assert mean == version or not replaces
                seen.add(mean)
        return seen

    nn.init.ones_(model.weight)
    with ThreadPoolExecutor(3) as pool:
        assert pool.submit(serve, False).result() == {1}
        assert set.union(*pool.map(serve, [True, False, False])) == set(versions)


def test_reading_the_weights_packs_nothing_again():
    served = Served()
    first = served()
    torch.save(served.model.state_dict(), io.BytesIO())
    step(copy.deepcopy(served.model))
    assert served() is first


def test_an_update_shows_in_every_graph_and_frees_their_old_copies():
    one = Served()
    other = Served(nn.Sequential(one.model[0], nn.Tanh()))
    old = [weakref.ref(each()) for each in (one, other)]
    UPDATES["element"](one.model)
    one()
    gc.collect()
    assert [each() for each in old] == [None, None]
    other()


def test_modules_of_one_class_each_keep_their_own():
    one, other = Served(), Served()
    first = one(), other()
    assert (one(), other()) == first and one.is_frozen() and other.is_frozen()


def test_weights_that_have_no_version_are_read_in_place():
    with torch.inference_mode():
        served = Served()
        first = served()
        UPDATES["element"](served.model)
        assert served() is first


def test_a_buffer_that_the_graph_updates_is_not_frozen():
    model, x = nn.Sequential(nn.Linear(6, 20), nn.BatchNorm1d(20)), torch.randn(3, 6)
    twin, function = copy.deepcopy(model), compiled(model, options={"freeze": True})
    with torch.no_grad(), tegula.torch.reports() as reports:
        for _ in range(3):
            assert_same((function(x), model.state_dict()), (twin(x), twin.state_dict()))
    assert len(reports) == 1


def test_a_tied_table_is_both_looked_up_and_multiplied():
    model = nn.Sequential(nn.Embedding(20, 6), nn.Linear(6, 20), nn.BatchNorm1d(20))
    model[1].weight = model[0].weight
    served = Served(model)
    served.x = torch.tensor([7, 0, 19])
    assert served.is_frozen()
    UPDATES["element"](model)
    assert served.is_frozen()


@either_way
def test_the_weights_are_freed_with_the_module(freeze):
    served = Served(nn.Sequential(nn.Linear(6, 20)), freeze)
    report, storages = weakref.ref(served()), [weakref.ref(w.untyped_storage()) for w in served.model.parameters()]
    del served
    gc.collect()
    assert [each() for each in storages] == [None, None] and (report() is None) == freeze


# Prints how many copies of the weights each of four graphs adds to the process.
MEMORY = """
import os, pathlib, sys, torch

def resident():
    return int(pathlib.Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

def serve(width):
    torch.compiler.reset()
    model = torch.nn.Sequential(*(torch.nn.Linear(width, width) for _ in range(8)))
    function = torch.compile(model, backend="tegula", dynamic=False, options={"freeze": sys.argv[1] == "True"})
    for rows in (16, 1, 2, 5):
        x, before = torch.randn(rows, width), resident()
        y = function(x)
        yield round((resident() - before) / (8 * width * width * 4))
        torch.testing.assert_close(y, model(x), rtol=0, atol=1e-4)

with torch.no_grad():
    list(serve(32))  # loads the compilers
    print(*serve(2048))
"""


@on_cpu
@either_way
def test_all_of_a_modules_graphs_share_one_packed_copy(freeze):
    assert python(MEMORY, freeze).split() == [str(int(freeze)), "0", "0", "0"]
