"""Chooses the program for a call. Weights that hold still are its constants, which Tegula folds and packs."""

import os
import sys
import threading
import weakref
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import GraphModule

from tegula.torch import watching
from tegula.torch.program import Program
from tegula.torch.report import listeners

FAKE = torch._C._TorchDispatchModeKey.FAKE
MOST_MODULES = 128  # that share a graph, as the layers of a model may
PATIENCES = (0, 8, 32, 128, 512)  # in calls


@dataclass
class Frozen:
    """A program for one module's weights."""

    program: Program
    fingerprints: dict[int, Hashable]  # by the place of each argument that is a constant
    changes: int
    storages: list[weakref.ref[torch.UntypedStorage]] = field(default_factory=list)
    calls: int = 0

    def changed(self, arguments: Sequence[Any]) -> set[int]:
        constants = map(arguments.__getitem__, self.fingerprints)
        if self.changes == watching.changes and all(map(watching.is_marked, constants)):
            return set()
        found = {place for place, old in self.fingerprints.items() if watching.fingerprint(arguments[place]) != old}
        self.changes = watching.changes
        return found


class Runner:
    """Runs a graph for AOTAutograd.

    Weights that change before their program has paid for itself become inputs, until they are seen to hold still. Each
    change asks for more patience.
    """

    def __init__(self, module: GraphModule, kind: str, weights: Sequence[int] = ()) -> None:
        self._module, self._kind, self._weights = module, kind, list(weights)
        self._steady = self._weights
        self._frozen: dict[Hashable, Frozen] = {}
        self._general: dict[int, Program] = {}  # with no constants, by the number of threads
        self._setbacks = 0
        self._calls_since_look = 0
        self._looks: set[Hashable] = set()
        self._lock = threading.RLock()

    def __call__(self, arguments: list[Any]) -> Any:
        if torch._C._get_dispatch_mode(FAKE) is not None:  # as when Dynamo cuts a graph for DistributedDataParallel
            return self._module(*arguments)
        with self._lock:
            program = self._choose(arguments) if self._weights else self._compile(arguments, [])
        for reports in listeners:
            if program.report not in reports:
                reports.append(program.report)
        return program.run(*arguments)

    @property
    def _patience(self) -> int:
        return PATIENCES[min(self._setbacks, len(PATIENCES) - 1)]

    def _choose(self, arguments: Sequence[Any]) -> Program:
        if len(self._steady) < len(self._weights):
            self._look_at_changing(arguments)
        weights = [arguments[place] for place in self._steady]
        key = torch.get_num_threads(), *map(torch._C._storage_id, weights), *map(torch.Tensor.storage_offset, weights)
        frozen = self._frozen.get(key)
        if frozen is None and watching.adopt(weights):
            return self._choose(arguments)
        if frozen is None and len(self._frozen) >= MOST_MODULES:
            self._setbacks += 1
            self._set_steady([])
            return self._choose(arguments)
        if frozen is None:
            frozen = self._frozen[key] = self._freeze(arguments, key)
        elif changed := frozen.changed(arguments):
            self._drop(key, changed)
            return self._choose(arguments)
        frozen.calls += 1
        return frozen.program

    def _freeze(self, arguments: Sequence[Any], key: Hashable) -> Frozen:
        found = {place: watching.fingerprint(arguments[place]) for place in self._steady}
        fingerprints: dict[int, Hashable] = {place: each for place, each in found.items() if each is not None}
        frozen = Frozen(self._compile(arguments, list(fingerprints)), fingerprints, watching.changes)
        for place in self._steady:
            frozen.storages.append(weakref.ref(arguments[place].untyped_storage(), lambda _: self._bury(key)))
        return frozen

    def _bury(self, key: Hashable) -> None:
        """Some of a program's weights have been freed."""
        if frozen := self._frozen.get(key):
            pairs = zip(self._steady, frozen.storages, strict=False)
            self._drop(key, {place for place, storage in pairs if storage() is None})

    def _drop(self, key: Hashable, changed: set[int]) -> None:
        frozen = self._frozen.pop(key, None)
        if frozen and frozen.calls < self._patience:
            self._set_steady([place for place in self._steady if place not in changed])
        self._setbacks += 1

    def _set_steady(self, places: list[int]) -> None:
        self._steady, self._frozen, self._calls_since_look, self._looks = places, {}, 0, set()

    def _look_at_changing(self, arguments: Sequence[Any]) -> None:
        self._calls_since_look += 1
        if self._calls_since_look < self._patience:
            return
        self._calls_since_look = 0
        look = hash(tuple(watching.fingerprint(arguments[place]) for place in self._weights))
        if look in self._looks:
            self._set_steady(self._weights)
        else:
            self._looks.add(look)

    def _compile(self, arguments: Sequence[Any], constants: Sequence[int]) -> Program:
        threads = torch.get_num_threads()
        if not constants and threads in self._general:
            return self._general[threads]
        program = Program(
            self._module, self._kind, arguments, {each: watching.borrowed(arguments[each]) for each in constants}
        )
        if os.environ.get("TEGULA_TORCH_REPORT") == "1":
            print(program.report, file=sys.stderr)
        if not constants:
            self._general[threads] = program
        return program
