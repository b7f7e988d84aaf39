"""Runs a graph for AOTAutograd: chooses the program for each call, and compiles it if it is new."""

import os
import sys
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.fx import GraphModule

from tegula.torch.freezing import FrozenPrograms
from tegula.torch.options import Options
from tegula.torch.program import Program, program_for
from tegula.torch.report import listeners
from tegula.torch.settings import current_settings

FAKE = torch._C._TorchDispatchModeKey.FAKE


class Runner:
    """Safe from many threads."""

    def __init__(self, module: GraphModule, kind: str, options: Options) -> None:
        self._module, self._kind, self._options = module, kind, options
        self._programs: dict[tuple[Any, ...], Program] = {}
        self._frozen = FrozenPrograms(module) if options.freeze and kind == "inference" else None
        self._lock = threading.RLock()

    def run(self, arguments: Sequence[Any]) -> Any:
        if torch._C._get_dispatch_mode(FAKE) is not None:  # as when Dynamo cuts a graph for DistributedDataParallel
            return self._module(*arguments)
        if (program := self._programs.get(current_settings())) is None:
            with self._lock:
                program = self._choose(arguments)
        for reports in listeners:
            if program.report not in reports:
                reports.append(program.report)
        return program.run(arguments) if program.takes_list else program.run(*arguments)

    def _choose(self, arguments: Sequence[Any]) -> Program:
        if self._frozen is not None:
            return self._frozen.choose(arguments, self._compile)
        settings = current_settings()
        if settings not in self._programs:
            self._programs[settings] = self._compile(arguments, {})
        return self._programs[settings]

    def _compile(self, arguments: Sequence[Any], constants: Mapping[int, torch.Tensor]) -> Program:
        program = program_for(self._module, self._kind, self._options, arguments, constants)
        if os.environ.get("TEGULA_TORCH_REPORT") == "1":
            print(program.report, file=sys.stderr)
        return program
