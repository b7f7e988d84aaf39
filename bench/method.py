"""How every contestant is measured: in a process of its own, in turn with the others, taking medians."""

import json
import os
import statistics
import subprocess
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = Path(os.environ.get("TEGULA_BUILD", ROOT / "build"))
TEGULA = BUILD / "bin" / "tegula"

Figures = dict[str, float]


@dataclass(frozen=True)
class Row:
    """One line of the table. What does not apply is None."""

    milliseconds: float
    share_of_limit: float
    error: float
    peer_milliseconds: float | None = None
    memory_ratio: float | None = None
    cold_seconds: float | None = None
    compiled_when_warm: int | None = None
    same_bits: bool | None = None

    @property
    def speed_ratio(self) -> float | None:
        return None if self.peer_milliseconds is None else self.peer_milliseconds / self.milliseconds


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def execute(*command: object, environment: Mapping[str, str] | None = None) -> str:
    """Returns the command's standard output, or ends the benchmark."""
    words = [str(word) for word in command]
    finished = subprocess.run(words, stdout=subprocess.PIPE, text=True, env={**os.environ, **(environment or {})})
    if finished.returncode != 0:
        sys.exit(f"{finished.stdout}Failed with status {finished.returncode}: {' '.join(words)}")
    return finished.stdout


def build(program: str) -> Path:
    execute("cmake", "--build", BUILD, "--target", program)
    return BUILD / "bin" / program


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
            {name: statistics.median(figures[name] for figures in results) for name in results[0]}
            for results in zip(*rounds, strict=True)
        ]


@dataclass(frozen=True)
class Limits:
    gigaflops: float
    gigabytes_per_second: float

    @staticmethod
    def measure(method: Method) -> "Limits":
        program = build("bench_limits")
        return Limits(**method.alternate(lambda: method.figures(program))[0])

    def arithmetic_ms(self, multiply_adds: int) -> float:
        return 2 * multiply_adds / self.gigaflops / 1e6

    def reading_ms(self, size: int) -> float:
        return size / self.gigabytes_per_second / 1e6
