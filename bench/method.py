"""How every contestant is measured: in a process of its own, in turn with the others, taking medians."""

import json
import os
import statistics
import subprocess
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = Path(os.environ.get("TEGULA_BUILD", ROOT / "build"))
TEGULA = BUILD / "bin" / "tegula"

Figures = dict[str, float]


@dataclass(frozen=True)
class Work:
    """One row of a suite."""

    kind: str
    shape: tuple[int, ...]

    @staticmethod
    def parse(word: str) -> "Work":
        kind, shape = word.split(":")
        return Work(kind, tuple(map(int, shape.split("x"))))

    def __str__(self) -> str:
        return f"{self.kind}:{'x'.join(map(str, self.shape))}"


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


@dataclass(frozen=True)
class Method:
    threads: int
    rounds: int

    def figures(self, *command: object, **environment: str) -> Figures:
        """The numbers in the JSON that the command prints."""
        printed = json.loads(execute(*command, environment={"OMP_NUM_THREADS": str(self.threads), **environment}))
        return {name: value for name, value in printed.items() if isinstance(value, int | float)}

    def alternate(self, *contestants: Callable[[], Figures]) -> list[Figures]:
        rounds = [[contestant() for contestant in contestants] for _ in range(self.rounds)]
        return [
            {name: statistics.median_low(figures[name] for figures in results) for name in results[0]}
            for results in zip(*rounds, strict=True)
        ]

    @cached_property
    def limits(self) -> Limits:
        return Limits(**self.alternate(lambda: self.figures(build("bench_limits")))[0])
