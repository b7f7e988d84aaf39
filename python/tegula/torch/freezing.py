"""Under `freeze`, weights are a program's constants, which Tegula folds and packs. This says when to do that again.

A program is current while each weight has the address and the version that it was packed from. Programs hold copies and
never the weights themselves, and Tegula keeps equal copies once, so the graphs of a module share them.
"""

import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeAlias

import torch
from torch.fx import GraphModule
from torch.optim.optimizer import register_optimizer_step_post_hook

from tegula.torch.builder import IR_TYPES
from tegula.torch.program import Program
from tegula.torch.settings import current_settings
from tegula.torch.sizes import traced
from tegula.torch.stages import written_by

Stamp: TypeAlias = tuple[int, int]  # a weight's address and version
Compile: TypeAlias = Callable[[Sequence[Any], Mapping[int, torch.Tensor]], Program]


def stamp_of(weight: torch.Tensor) -> Stamp:
    return weight.data_ptr(), weight._version


def weights_of(module: GraphModule) -> list[int]:
    """The places of the parameters and buffers that the graph only reads. Call it while the graph is traced."""
    placeholders = module.graph.find_nodes(op="placeholder")
    written = {each for node in module.graph.nodes for each in written_by(node)}

    def is_plain(value: Any) -> bool:
        return (
            isinstance(value, torch.Tensor)
            and value.dtype in IR_TYPES
            and value.layout == torch.strided
            and value.device.type in ("cpu", "cuda")
            and all(isinstance(each, int) and each > 0 for each in value.shape)
        )

    static = set(torch._guards.TracingContext.get().fw_metadata.static_input_indices)
    return [
        place
        for place, node in enumerate(placeholders)
        if place in static and node not in written and is_plain(traced(node))
    ]


@dataclass
class Frozen:
    stamps: dict[int, Stamp]  # by the id of each weight
    # Each drops the program when a weight's storage is freed, since another may then get its address.
    storages: list[weakref.ref[torch.UntypedStorage]]
    program: Program | None = None  # until it is compiled


class FrozenPrograms:
    """Those of one graph. Modules of one class share a graph, and each has its own."""

    def __init__(self, module: GraphModule) -> None:
        self._places = weights_of(module)
        self._frozen: dict[tuple[object, ...], Frozen] = {}  # by the settings and the weights' ids
        watch_optimisers()
        with _lock:
            _graphs.add(self)

    def choose(self, arguments: Sequence[Any], compile_program: Compile) -> Program:
        """One thread at a time may call it."""
        # A tensor that was made under inference_mode has no version, so it stays an input.
        weights = {place: arguments[place] for place in self._places if not arguments[place].is_inference()}
        stamps = {id(weight): stamp_of(weight) for weight in weights.values()}
        key = *current_settings(), *map(id, weights.values())
        if (frozen := self._frozen.get(key)) and frozen.stamps == stamps and frozen.program:
            return frozen.program
        del frozen  # so that the old copies are freed before the new ones are made

        # These keep the storage that they are stamped with, even if another thread gives a weight another.
        constants = {place: weight.detach() for place, weight in weights.items()}
        stamps = {id(weights[place]): stamp_of(constant) for place, constant in constants.items()}
        drop_stale(stamps)
        storages = [weakref.ref(each.untyped_storage(), self._dropper(key)) for each in constants.values()]
        # It is listed first, so that an optimiser's step in another thread meanwhile drops it.
        frozen = self._frozen[key] = Frozen(stamps, storages)
        frozen.program = compile_program(arguments, constants)
        return frozen.program

    def drop_stale(self, current: Mapping[int, Stamp | None]) -> None:
        for key, frozen in self._frozen.copy().items():
            if any(current.get(weight, stamp) != stamp for weight, stamp in frozen.stamps.items()):
                self._frozen.pop(key, None)

    def _dropper(self, key: tuple[object, ...]) -> Callable[[object], object]:
        return lambda _: self._frozen.pop(key, None)


_graphs: weakref.WeakSet[FrozenPrograms] = weakref.WeakSet()
_lock = threading.Lock()


def drop_stale(current: Mapping[int, Stamp | None]) -> None:
    """From every graph, so that one which is seldom called keeps no old copy."""
    with _lock:
        graphs = list(_graphs)
    for graph in graphs:
        graph.drop_stale(current)


@cache
def watch_optimisers() -> None:
    """A fused optimiser writes its parameters, and leaves their versions as they were."""

    def after_step(optimiser: torch.optim.Optimizer, *arguments: Any) -> None:
        drop_stale({id(weight): None for group in optimiser.param_groups for weight in group["params"]})

    register_optimizer_step_post_hook(torch.compiler.disable(after_step))
