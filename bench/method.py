"""How every contestant is measured: in a process of its own, in turn with the others, taking medians."""

import json
import os
import signal
import statistics
import subprocess
import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = Path(os.environ.get("TEGULA_BUILD", ROOT / "build"))
TEGULA = BUILD / "bin" / "tegula"

Figures = dict[str, float]

TURNS = 7  # in a round


@dataclass(frozen=True)
class Work:
    """One row of a suite."""

    kind: str
    shape: tuple[int, ...]

    @staticmethod
    def parse(word: str) -> "Work":
        kind, _, shape = word.partition(":")
        return Work(kind, tuple(map(int, shape.split("x"))) if shape else ())

    def __str__(self) -> str:
        return f"{self.kind}:{'x'.join(map(str, self.shape))}" if self.shape else self.kind


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def execute(*command: object, environment: Mapping[str, str] | None = None, quiet: bool = False) -> str:
    """Returns the command's standard output, with its standard error if `quiet`, or ends the benchmark."""
    words = [str(word) for word in command]
    finished = subprocess.run(
        words,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT if quiet else None,
        text=True,
        env={**os.environ, **(environment or {})},
    )
    if finished.returncode != 0:
        sys.exit(f"{finished.stdout}Failed with status {finished.returncode}: {' '.join(words)}")
    return finished.stdout


@cache
def build(program: str) -> Path:
    execute("cmake", "--build", BUILD, "--target", program)
    return BUILD / "bin" / program


@dataclass(frozen=True)
class Limits:
    gigaflops: float
    gigabytes_per_second: float

    def arithmetic_ms(self, multiply_adds: int) -> float:
        return 2 * multiply_adds / self.gigaflops / 1e6

    def reading_ms(self, size: int) -> float:
        return size / self.gigabytes_per_second / 1e6


class Contestant:
    """A process that ends by printing JSON. If it first prints `ready`, it times a turn for each line that it is sent.

    It is stopped between turns, since idle thread pools spin.
    """

    def __init__(self, command: list[str], environment: Mapping[str, str]) -> None:
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env={**os.environ, **environment})
        self.times: list[float] = []
        self.printed = self.read_line()
        if self.printed == "ready":
            self.process.send_signal(signal.SIGSTOP)
        else:
            self.process.wait()

    def read_line(self) -> str:
        assert self.process.stdout
        return self.process.stdout.readline().strip() or sys.exit(
            f"Failed with status {self.process.wait()}: {self.process.args!r}"
        )

    def ask(self, line: str = "") -> str:
        self.process.send_signal(signal.SIGCONT)
        print(line, file=self.process.stdin, flush=True)
        answer = self.read_line()
        self.process.send_signal(signal.SIGSTOP)
        return answer

    def take_turn(self) -> None:
        if self.printed == "ready":
            self.times.append(float(self.ask()))

    def finish(self) -> Figures:
        assert self.process.stdin
        self.process.stdin.close()
        if self.printed == "ready":
            self.process.send_signal(signal.SIGCONT)
            self.printed = self.read_line()
            self.process.wait()
        return {name: value for name, value in json.loads(self.printed).items() if isinstance(value, int | float)}


@dataclass(frozen=True)
class Method:
    threads: int
    rounds: int
    baseline: Path | None = None  # the build folder of another version of Tegula, to be timed beside this one

    def start(self, *command: object, **environment: str) -> Contestant:
        return Contestant([str(word) for word in command], {"OMP_NUM_THREADS": str(self.threads), **environment})

    def alternate(self, *starters: Callable[[], Contestant]) -> list[Figures]:
        """Short turns let all contestants meet the same spells of a shared machine."""
        figures: list[dict[str, list[float]]] = [{} for _ in starters]
        for _ in range(self.rounds):
            with ExitStack() as running:
                contestants = []
                for start in starters:
                    contestants.append(start())
                    running.callback(contestants[-1].process.kill)
                for contestant in contestants * TURNS:
                    contestant.take_turn()
                for own, contestant in zip(figures, contestants, strict=True):
                    for name, value in [*contestant.finish().items(), *(("median_ms", t) for t in contestant.times)]:
                        own.setdefault(name, []).append(value)
        return [{name: statistics.median_low(values) for name, values in own.items()} for own in figures]

    @cached_property
    def limits(self) -> Limits:
        runs = [self.start(build("bench_limits")).finish() for _ in range(TURNS)]
        return Limits(**{name: max(run[name] for run in runs) for name in runs[0]})
