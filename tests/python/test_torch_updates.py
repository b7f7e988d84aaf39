"""Updates of a graph's inputs, which a partition makes in the caller's own tensor if that is safe."""

import pytest
import torch
from torch_harness import DEVICE, Pair, assert_same, check, compiled, fresh_compiler  # noqa: F401

import tegula
import tegula.torch
from tegula import _core


def is_in_place(reports):
    write_backs = [op for report in reports for op in report.ops if op.operator == "aten.copy_"]
    assert write_backs
    return not any(op.reason for op in write_backs)


def operands(dtype=torch.float32):
    cache, new = ((torch.randn(2, 3, length, 32) * 3).to(dtype) for length in (40, 2))
    return cache, torch.tensor([7, 3]), new


def assign(cache, where, new):
    cache[where] = new


OVERWRITES = {
    "index_copy_": lambda cache, places, new: cache.index_copy_(2, places, new),
    "indices": lambda cache, places, new: assign(cache, (..., places - 5, slice(None)), new),
    "points": lambda cache, places, new: assign(cache, (places % 2, slice(None), places), new[:, :, 0]),
    "scatter_": lambda cache, places, new: cache.scatter_(2, places[:, None].expand(new.shape), new),
    "index": lambda cache, places, new: assign(cache, (..., -3, slice(None)), new[:, :, 0]),
    "slice": lambda cache, places, new: assign(cache, (..., slice(-9, -7), slice(None)), new),
    "number": lambda cache, places, new: assign(cache, 1, 5),
    "copy_": lambda cache, places, new: cache.copy_(new[:, :, :1]),
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", OVERWRITES)
def test_an_overwrite_is_made_in_place(name, dynamic):
    def step(cache, places, new):
        OVERWRITES[name](cache, places, new * 2)
        return cache, cache[1], cache.sum(2)

    cache, *others = operands()
    assert is_in_place(check(step, cache, *others, dynamic=dynamic))
    assert cache._version > 0


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.int8, torch.bool])
def test_a_cache_is_only_scattered_into(dtype):
    (report,) = check(OVERWRITES["index_copy_"], *operands(dtype))
    assert is_in_place([report])
    names = [kernel.name for kernel in report.explain()[0] if "unless the update is in place" not in kernel.schedule]
    assert len(names) == 1 and names[0].endswith("_scatter")  # its prologue checks the indices' signs


def test_the_position_and_the_length_may_vary():
    def step(cache, start, new):
        cache[:, :, start : start + new.shape[2]] = new
        return cache[:, :, : start + new.shape[2]].sum(2)

    pair, cache = Pair(step, dynamic=True), torch.randn(2, 3, 40, 32)
    for start, length in [(4, 5), (9, 6), (33, 7)]:
        (report,) = pair.check(cache, start, torch.randn(2, 3, length, 32))
        assert is_in_place([report]) and "scatter" in [kernel.name for kernel in report.explain()[0]]


@pytest.mark.parametrize(
    "arrange",
    [
        lambda x: x.transpose(1, 2).contiguous().transpose(1, 2),
        lambda x: torch.cat([x.flatten()[:1], x.flatten()])[1:].view(x.shape),
        lambda x: torch.cat([x, x], 3)[..., :32],
    ],
    ids=["permuted", "misaligned", "strided"],
)
@pytest.mark.parametrize("name", ["index_copy_", "slice", "copy_"])
def test_the_tensor_may_lie_in_any_way(name, arrange):
    def step(cache, *others):
        OVERWRITES[name](cache, *others)
        return cache.lgamma().sum(2)

    cache, *others = operands()
    check(step, arrange(cache), *others, kept=["aten.lgamma"])


def read_later(cache, places, new):
    old = cache.index_select(2, (places + new.lgamma().isnan().any()).flip(0))
    return cache.index_copy_(2, places, new).lgamma(), old


def keep_a_copy(cache, places, new):
    changed = cache.index_copy(2, places, new)
    cache.copy_(changed)
    return changed


@pytest.mark.parametrize(
    "function",
    [
        read_later,
        keep_a_copy,
        lambda cache, places, new: cache.index_add_(2, places, new),
        lambda cache, places, new: cache.index_put_((places % 2,), new[0, :, :1], accumulate=True),
        lambda cache, places, new: assign(cache, (..., places, slice(None)), cache[:, :, 2:4] * 2),
        lambda cache, places, new: cache.mul_(2),
    ],
    ids=["read", "copied", "index_add_", "accumulate", "moved", "mul_"],
)
def test_pytorch_writes_back_an_update_if_the_old_elements_are_read(function):
    assert not is_in_place(check(function, *operands(), kept=None))


def test_a_result_that_equals_the_updated_input_is_no_alias_of_it():
    cache, *others = operands()
    for function in (keep_a_copy, lambda *arguments: OVERWRITES["index_copy_"](*arguments).clone()):
        assert compiled(function)(cache, *others).data_ptr() != cache.data_ptr()


def update_two(cache, total, places, new):
    total.add_(new.sum())
    return cache.index_copy_(2, places, new).sum(2)


def test_a_stage_that_fails_after_its_updates_makes_none_twice(monkeypatch):
    run = _core.Stage.__call__

    def run_and_fail(*arguments):
        run(*arguments)
        raise tegula.Error("lost", "device")

    monkeypatch.setattr(_core.Stage, "__call__", run_and_fail)
    cache, places, new = operands()
    with pytest.warns(UserWarning, match="Tegula failed"):
        Pair(update_two, may_fail=True).check(cache, torch.zeros(()), places, new, kept=None)


@pytest.mark.skipif(DEVICE != "cpu", reason="on CUDA, PyTorch's own check ends the process's use of the GPU")
def test_after_a_fault_the_updates_before_it_are_eagers():
    def step(cache, total, places, new):
        return update_two(cache, total, places, new).index_select(2, places * 9)

    found, (cache, places, new) = [], operands()
    for function in (compiled(step), step):
        found.append((cache.clone(), torch.zeros(())))
        with pytest.raises((IndexError, RuntimeError), match=r"out of (range|DATA bounds)") as raised:
            function(*found[-1], places, new)
        assert not isinstance(raised.value, tegula.Error)
    assert_same(*found)
