"""Runs PyTorch's OpInfo database through the backend, and compares each operator with eager mode.

It is a program, since importing the database changes PyTorch's global settings.
docs/internals/development.md has its verdicts.
"""

import argparse
import gc
import logging
import sys
import warnings
import zlib
from collections import Counter
from dataclasses import dataclass

import torch
from torch.testing._internal import common_methods_invocations as database
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only
from torch_harness import copied

import tegula.torch


@dataclass(frozen=True)
class Mode:
    dtype: torch.dtype
    backward: bool = False
    dynamic: bool = False


MODES = {
    "f32": Mode(torch.float32),
    "bf16": Mode(torch.bfloat16),
    "int64": Mode(torch.int64),
    "backward": Mode(torch.float32, backward=True),
    "dynamic": Mode(torch.float32, dynamic=True),
    "bool": Mode(torch.bool),
    "f64": Mode(torch.float64),
    "bf16-backward": Mode(torch.bfloat16, backward=True),
    "dynamic-backward": Mode(torch.float32, backward=True, dynamic=True),
}
# From the best to the worst. An operator gets the worst of its samples' verdicts.
VERDICTS = ["untraceable", "right", "right by f64", "as aot_eager", "failed over", "wrong", "raises"]
FAULTS = VERDICTS[VERDICTS.index("failed over") :]
# The elements of their results are unspecified.
UNINITIALISED = {"empty", "empty_like", "empty_permuted", "empty_strided", "new_empty", "new_empty_strided"}
# Beside f64's result, our largest error may be this many times eager's.
ERROR_RATIO = 2
# Or this share of the largest element, since sums are added in another order. It is PyTorch's own `rtol` for f32.
SUM_TOLERANCE = 1.3e-6


def tensors_in(tree):
    return [each for each in tree_leaves(tree) if isinstance(each, torch.Tensor)]


def twin(tensor):
    if tensor.layout == torch.strided and not (tensor.is_conj() or tensor.is_neg()):
        return copied(tensor)
    return tensor.detach().clone().requires_grad_(tensor.requires_grad)


def retyped(tree, dtype):
    """With this type in place of every float type."""

    def convert(tensor):
        return tensor.detach().to(dtype).requires_grad_(tensor.requires_grad) if tensor.is_floating_point() else tensor

    tree = tree_map_only(torch.dtype, lambda each: dtype if each.is_floating_point else each, tree)
    return tree_map_only(torch.Tensor, convert, tree)


class NarrowDraws(TorchDispatchMode):
    """Gives a run in f64 the random numbers of a run in the narrower type."""

    def __init__(self, dtype):
        super().__init__()
        self.dtype = dtype

    def __torch_dispatch__(self, op, types, arguments=(), keywords=None):
        # A fused attention is tagged as random, but on the cpu it takes no dropout.
        if torch.Tag.nondeterministic_seeded not in op.tags or "attention" in op.name():
            return op(*arguments, **keywords or {})
        narrow, narrow_keywords = retyped((arguments, keywords or {}), self.dtype)
        results = retyped(op(*narrow, **narrow_keywords), torch.float64)
        return arguments[0].copy_(results) if op._schema.is_mutable else results


def aliases(tensors):
    """For each tensor, the place of the first that shares its memory."""
    keys = [
        each.untyped_storage().data_ptr() if each.layout == torch.strided and each.numel() else id(each)
        for each in tensors
    ]
    return [keys.index(key) if each.numel() else None for key, each in zip(keys, tensors, strict=True)]


class Outcome:
    """All that a caller sees: the results, the arguments afterwards, their aliasing, and the gradients."""

    def __init__(self, op, function, calls):
        calls = tree_map_only(torch.Tensor, twin, calls)
        torch.manual_seed(1)
        results = function(calls)
        self.aliases = aliases(tensors_in([calls, results]))
        if op.name in UNINITIALISED:
            results = tree_map_only(torch.Tensor, torch.zeros_like, results)
        self.values = tree_leaves(results) + tensors_in(calls)
        if ends := [each for each in tensors_in(results) if each.requires_grad and each.layout == torch.strided]:
            leaves = [each for each in tensors_in(calls) if each.requires_grad]
            weights = [torch.randn(each.shape).bfloat16().to(each.dtype) for each in ends]  # exact in every type
            gradients = torch.autograd.grad(ends, leaves, weights, allow_unused=True)
            pairs = zip(leaves, gradients, strict=True)
            self.values += [torch.zeros_like(leaf) if gradient is None else gradient for leaf, gradient in pairs]


def mismatch(ours, theirs):
    """By PyTorch's default tolerances. Empty if they agree."""
    if not isinstance(theirs, torch.Tensor | float):
        return "" if type(ours) is type(theirs) and ours == theirs else f"{ours!r} is not {theirs!r}"
    try:
        torch.testing.assert_close(ours, theirs, equal_nan=True)
    except (AssertionError, TypeError) as error:
        return " ".join(str(error).split())
    return ""


def is_as_accurate(ours, theirs, exact):
    is_float = all(isinstance(each, torch.Tensor) and each.is_floating_point() for each in (ours, theirs, exact))
    if not is_float or ours.dtype != theirs.dtype or not ours.shape == theirs.shape == exact.shape:
        return False
    finite = theirs.isfinite() & exact.isfinite()
    if mismatch(ours[~finite], theirs[~finite]):
        return False
    our_error, their_error = ((each.detach() - exact.detach())[finite].abs().max() for each in (ours, theirs))
    largest = exact.detach()[finite].abs().max()
    return bool(our_error <= max(ERROR_RATIO * their_error, SUM_TOLERANCE * largest))


def difference(actual, expected, exact=None):
    if len(actual.values) != len(expected.values):
        return f"{len(actual.values)} values, not {len(expected.values)}"
    if actual.aliases != expected.aliases:
        return f"the aliasing is {actual.aliases}, not {expected.aliases}"
    for place, (ours, theirs) in enumerate(zip(actual.values, expected.values, strict=True)):
        if (text := mismatch(ours, theirs)) and not (exact and is_as_accurate(ours, theirs, exact.values[place])):
            return f"value {place}: {text}"
    return ""


def attempt(op, mode, calls, backend=None):
    """An Outcome, or the exception. With no backend it is eager mode's."""
    apply = op.op

    def function(calls):
        return [apply(*arguments, **keywords) for arguments, keywords in calls]

    if backend:
        torch.compiler.reset()
        function = torch.compile(function, backend=backend, fullgraph=True, dynamic=mode.dynamic)
    try:
        return Outcome(op, function, calls)
    except Exception as error:
        return error


def judge(op, mode, calls):
    """A verdict, and its grounds. The calls share one graph, unless that has to be taken apart to find the fault."""
    expected = attempt(op, mode, calls)
    with tegula.torch.reports() as reports:
        actual = attempt(op, mode, calls, "tegula")
    raised = isinstance(actual, Exception)
    problem = " ".join(repr(actual).split())[:400] if raised else difference(actual, expected)
    failures = [each.reason for report in reports for each in report.ops if each.failed]
    if not problem and not failures:
        return "right", ""
    if not failures and not raised:
        with NarrowDraws(mode.dtype):
            exact = attempt(op, mode, retyped(calls, torch.float64))
        if isinstance(exact, Outcome) and not difference(actual, expected, exact):
            return "right by f64", problem
    if len(calls) > 1:
        return max((judge(op, mode, [call]) for call in calls), key=lambda found: VERDICTS.index(found[0]))

    peer = attempt(op, mode, calls, "aot_eager")
    shown = tree_map_only(torch.Tensor, lambda each: f"{each.dtype}{list(each.shape)}", calls[0])
    if isinstance(peer, Exception):
        return "untraceable", ""
    if raised:
        return "raises", f"{problem} for {shown}"
    if failures:
        return "failed over", f"{failures[0]} for {shown}"
    return "wrong" if difference(actual, peer) else "as aot_eager", f"{problem} for {shown}"


def samples_of(op, mode, count):
    """Evenly spaced among those that eager mode can run."""
    if not op.supports_dtype(mode.dtype, "cpu") or (mode.backward and not op.supports_autograd):
        return []
    torch.manual_seed(0)
    samples = op.sample_inputs("cpu", mode.dtype, requires_grad=mode.backward)
    calls = [((each.input, *each.args), each.kwargs) for each in samples]
    # An empty tensor stays with PyTorch, so a small selection has better uses.
    if count < len(calls):
        calls = [call for call in calls if all(each.numel() for each in tensors_in(call))] or calls
    if count < len(calls):
        calls = [calls[(2 * place + 1) * len(calls) // (2 * count)] for place in range(count)]
    return [call for call in calls if isinstance(attempt(op, mode, [call]), Outcome)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="of operators; by default all")
    parser.add_argument("--modes", nargs="+", choices=MODES, default=list(MODES))
    parser.add_argument("--samples", type=int, default=5, help="the most for an operator in each mode")
    parser.add_argument("--one-in", type=int, default=1, metavar="N", help="take only one operator in N for each mode")
    parser.add_argument("--verbose", action="store_true", help="print the right ones too")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - {op.full_name for op in database.op_db}:
        parser.error(f"the database lacks {', '.join(sorted(unknown))}")

    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    torch.set_num_threads(1)
    # Dynamo cannot trace the database's way to set a seed, and Outcome sets one anyway.
    database.wrapper_set_seed = lambda function, *arguments, **keywords: function(*arguments, **keywords)
    gc.freeze()  # or else each collection would walk the database

    faults = 0
    for name in arguments.modes:
        counts = Counter()
        for op in database.op_db:
            is_chosen = zlib.crc32(f"{op.full_name} {name}".encode()) % arguments.one_in == 0
            if not is_chosen or (arguments.names and op.full_name not in arguments.names):
                continue
            if calls := samples_of(op, MODES[name], arguments.samples):
                verdict, grounds = judge(op, MODES[name], calls)
                counts[verdict] += 1
                if grounds or arguments.verbose:
                    print(f"{name} {op.full_name}: {verdict}. {grounds}", flush=True)
        print(f"{name}: {counts.total()} operators: " + ", ".join(f"{counts[each]} {each}" for each in VERDICTS))
        faults += sum(counts[each] for each in FAULTS)
    gc.unfreeze()
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
