"""Cuts a large training graph on a GPU into a few stages, so that it needs little more memory than its saved tensors.

A stage holds all its inputs, results and activations from its start to its end. Saved tensors take the most memory
between the two graphs. So the stages next to that point are short, and those further off can use what is not yet
saved, or has been freed already.
"""

import itertools
import math
from collections.abc import Collection, Iterable, Sequence

import torch
from torch.fx import Node

from tegula.torch.sizes import is_on_gpu, traced
from tegula.torch.stages import Split, maker, results_of

LEAST_SAVED_BYTES = 256 << 20
# The ranges that a backward stage's cuts lie in, as shares of all that it computes. A forward stage's mirror them.
SHARES = [(0.005, 0.015), (0.03, 0.05), (0.15, 0.25)]
# Of the saved bytes. A cut through more, as through a loss, would store what fusion keeps in registers.
MOST_CROSSING_SHARE = 1 / 16


def with_cuts(split: Split, kind: str, stages: list[list[Node]]) -> list[list[Node]]:
    """An empty stage of PyTorch's stands between the parts."""
    graph = split.module.graph
    results = graph.output_node().all_input_nodes
    saved = results if kind == "forward" else graph.find_nodes(op="placeholder")
    if kind == "inference" or (saved_bytes := bytes_on_gpu(split, saved)) < LEAST_SAVED_BYTES:
        return stages
    shares = SHARES if kind == "backward" else [(1 - last, 1 - first) for first, last in reversed(SHARES)]
    longest = max(range(1, len(stages), 2), key=lambda index: len(stages[index]), default=None)
    if longest is None:
        return stages
    ops = stages[longest]
    done = list(itertools.accumulate(bytes_on_gpu(split, results_of(node)) for node in ops))
    crossing = crossing_bytes(split, ops, set(results))
    ends = {0, len(ops)}
    for first, last in shares:
        places = [place for place in range(1, len(ops)) if first <= done[place - 1] / max(done[-1], 1) <= last]
        cheap = [place for place in places if crossing[place] <= MOST_CROSSING_SHARE * saved_bytes]
        ends.add(min(cheap, key=crossing.__getitem__, default=0))
    parts = [stage for start, end in itertools.pairwise(sorted(ends)) for stage in ([], ops[start:end])]
    return [*stages[:longest], *parts[1:], *stages[longest + 1 :]] if ops else stages


def bytes_on_gpu(split: Split, nodes: Iterable[Node]) -> int:
    tensors: list[torch.Tensor] = [each for each in map(traced, nodes) if is_on_gpu(each)]
    known = [each for each in tensors if each.layout == torch.strided and split.symbols.determine(*each.shape)]
    return sum(math.prod(split.symbols.example(each.shape)) * each.dtype.itemsize for each in known)


def crossing_bytes(split: Split, ops: Sequence[Node], stored_anyway: Collection[Node]) -> list[int]:
    """For a cut before each op: how much more would have to be stored, for the later part to read."""
    place_of = {node: place for place, node in enumerate(ops)}
    last_read = {source: place for place, node in enumerate(ops) for source in split.sources(node)}
    changes = [0] * (len(ops) + 1)
    for source, last in last_read.items():
        if maker(source) in place_of and source not in stored_anyway:
            size = bytes_on_gpu(split, [source])
            changes[place_of[maker(source)] + 1] += size
            changes[last + 1] -= size
    return list(itertools.accumulate(changes))
