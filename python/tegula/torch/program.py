"""Turns a traced graph into a Python function that calls compiled partitions, and PyTorch for the rest."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from tegula.torch.cuts import with_cuts
from tegula.torch.failures import failure
from tegula.torch.options import Options
from tegula.torch.partition import Partition
from tegula.torch.report import Report, report_of, report_of_failure
from tegula.torch.sizes import Symbols
from tegula.torch.stages import Split, maker, results_of
from tegula.torch.updates import is_plain_write_back, updates_in_place
from tegula.torch.writer import Writer

# In a module's `meta`: how many outputs of a forward graph are not merely saved for the backward one.
VISIBLE_OUTPUTS = "tegula_visible_outputs"


@dataclass(frozen=True)
class Program:
    run: Callable[..., Any]
    report: Report
    takes_list: bool = False  # of the arguments, which it empties so that each is freed after its last use


def program_for(
    module: GraphModule, kind: str, options: Options, arguments: Sequence[Any], constants: Mapping[int, Any]
) -> Program:
    """The arguments at the places in `constants` are folded and packed. The program holds none of the arguments."""
    try:
        return compile_program(module, kind, options, arguments, constants)
    except Exception as error:
        return Program(module, report_of_failure(kind, module.graph, failure(error)))


def compile_program(
    module: GraphModule, kind: str, options: Options, arguments: Sequence[Any], constants: Mapping[int, Any]
) -> Program:
    placeholders = module.graph.find_nodes(op="placeholder")
    split = Split(module, Symbols(module.graph, arguments))
    given = dict(zip(placeholders, arguments, strict=True))
    fixed = {placeholders[index]: tensor for index, tensor in constants.items()}
    new_partition = partial(Partition, split, options, given, fixed)
    results = module.graph.output_node().args[0]
    visible = module.meta.get(VISIBLE_OUTPUTS, len(results))

    # Each op that turns out to be PyTorch's moves the others, so the stages are drawn again until none does.
    partitions = None
    while partitions is None:
        stages = with_cuts(split, kind, split.stages())
        wanted, free = crossings(split, stages, results, visible)
        partitions = compile_stages(split, stages, wanted, free, new_partition)

    # A forward graph may save an updated tensor for the backward one, so that must be a copy.
    updates = updates_in_place(split) if kind == "inference" else {}
    writer = Writer(split, kind, placeholders)
    for update, write_back in updates.items():
        del split.reasons[write_back]
        writer.make_in_place(update, write_back)
    report = report_of(kind, split, stages)
    for index, stage in enumerate(stages):
        if index in partitions:
            writer.call(partitions[index], free, report)
        else:
            for are_copies, run in itertools.groupby(stage, partial(is_plain_write_back, split, updates.values())):
                if len(nodes := list(run)) > 1 and are_copies:
                    writer.write_back(nodes)
                for node in nodes:
                    writer.value(node)
    takes_list = kind == "backward"
    seen = 0 if kind == "backward" else visible
    returned = (*map_arg(results[:seen], writer.value), *map_arg(results[seen:], writer.unseen_value))
    return Program(writer.finish(returned, takes_list), report, takes_list)


def compile_stages(
    split: Split,
    stages: Sequence[Sequence[Node]],
    wanted: set[Node],
    free: set[Node],
    new_partition: Callable[[Sequence[Node]], Partition],
) -> dict[int, Partition] | None:
    """Tegula's, by their places. Nothing if that left more ops to PyTorch."""
    declined = len(split.reasons)
    partitions = {index: new_partition(stages[index]) for index in range(1, len(stages), 2)}
    for step in (lambda partition: partition.describe(wanted, free), Partition.compile):
        for partition in partitions.values():
            try:
                step(partition)
            except Exception as error:
                blame(split, partition.ops, error, new_partition)
        if len(split.reasons) != declined:
            return None
    return partitions


def blame(
    split: Split, ops: Sequence[Node], error: Exception, new_partition: Callable[[Sequence[Node]], Partition]
) -> None:
    """Compiling the ops together raised the error. Finds by bisection the fewest that must stay with PyTorch."""
    declined, middle = len(split.reasons), len(ops) // 2
    for half in (ops[:middle], ops[middle:]) if middle else ():
        try:
            partition = new_partition(half)
            partition.describe({result for node in half for result in results_of(node)}, ())
            if split.reasons.keys().isdisjoint(half):
                partition.compile()
        except Exception as narrower:
            blame(split, half, narrower, new_partition)
    if len(split.reasons) == declined:
        split.reasons.update(dict.fromkeys(ops, failure(error)))


def crossings(
    split: Split, stages: Sequence[Sequence[Node]], results: Sequence[Any], visible: int
) -> tuple[set[Node], set[Node]]:
    """The tensors that leave their stages, and those of them that only a backward graph sees."""
    stage_of = {node: index for index, stage in enumerate(stages) for node in stage}
    fixed = {
        each for node, index in stage_of.items() for each in split.sources(node) if stage_of.get(maker(each)) != index
    }
    for place, result in enumerate(results):
        if isinstance(result, Node) and split.is_view(result):
            fixed.update(split.sources(result))
        elif place < visible:
            fixed.add(result)
    free = set(results[visible:]) - fixed
    return fixed | free, free
