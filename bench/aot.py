"""Libraries from `tegula compile`, run from a C program, beside the JIT."""

import subprocess
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

import peers
from calls import Call, declared_inputs, encoder_call, model_calls
from checking import Array, checked_error
from job import new_job, open_reference
from method import ROOT, TEGULA, Method, Work, execute
from table import ERROR, RATIO, TIME, WHOLE, Row, Table

BOARD = ("--target", "aarch64-linux-gnu", "--cpu", "cortex-a53")
LONGEST = 256
SIZES = {"Compile, s": "{:.1f}", "Code, KB": WHOLE, "Workspace, KB": WHOLE}


@dataclass(frozen=True)
class Program:
    folder: Path
    emulator: tuple[str, ...]
    sizes: Row

    def command(self, threads: int, call: Call, expected: Array) -> list[object]:
        files = [self.folder / f"{index}.raw" for index in range(len(call.inputs))]
        for file, array in zip(files, call.inputs.values(), strict=True):
            array.tofile(file)
        length = next(iter(call.inputs.values())).shape[-1]
        return [
            *self.emulator,
            self.folder / "caller",
            threads,
            length,
            self.folder / "output",
            expected.nbytes,
            *files,
        ]

    def error(self, threads: int, call: Call, expected: Array) -> float:
        words = map(str, self.command(threads, call, expected))
        subprocess.run(list(words), stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, check=True)
        return checked_error("The library", np.fromfile(self.folder / "output", np.float32), expected.ravel())


def build_program(model: Path, folder: Path, shape: str, threads: int, *target: str) -> Program:
    """`shape` is the first input's. The code is all that the library loads, but for the weights."""
    inputs = list(declared_inputs(model))
    start = time.perf_counter()
    flags = "--shape", f"{inputs[0]}={shape}", "--threads", threads, *target
    execute(TEGULA, "compile", model, *flags, "--name", "net", "-o", folder)
    seconds = time.perf_counter() - start

    tools, library = "aarch64-linux-gnu-" if target else "", folder / "libnet.a"
    arguments = [*(f"input[{index}]" for index in range(len(inputs))), "output", *(["length"] if ".." in shape else [])]
    sources = "-I", folder, f"-DARGUMENTS={','.join(arguments)}", ROOT / "bench" / "aot_caller.c", library
    linking = ["-static"] if target else []
    execute(f"{tools}gcc", "-O2", "-fopenmp", *linking, *sources, "-o", folder / "caller", quiet=True)
    loaded = int(execute(f"{tools}size", library).splitlines()[1].split()[3])
    symbols = [line.split() for line in execute(f"{tools}nm", "--format=posix", library).splitlines()]
    weights = next(int(words[3], 16) for words in symbols if words[0] == "weights")
    workspace = int((folder / "net.h").read_text().split("net_WORKSPACE_BYTES")[1].split()[0])
    sizes: Row = {"Compile, s": seconds, "Code, KB": (loaded - weights) / 1e3, "Workspace, KB": workspace / 1e3}
    return Program(folder, ("qemu-aarch64", "-cpu", BOARD[-1]) if target else (), sizes)


def measure(table: Table, work: Work, method: Method) -> None:
    """A text model's library has every length, though it is timed at one."""
    model = peers.model_file(work.kind)
    declared = declared_inputs(model)
    (call,) = model_calls(declared, work.shape)
    is_text = len(work.shape) == 2
    shape = f"{work.shape[0]}x1..{max(LONGEST, work.shape[1])}" if is_text else "x".join(map(str, work.shape))
    with new_job(method) as job:
        expected = job.write(model, [call])
        program = build_program(model, job.folder / "host", shape, method.threads)
        for threads in sorted({1, method.threads}):
            row = program.sizes | {"Threads": threads, "Error": program.error(threads, call, expected)}
            ours, jit = method.alternate(
                partial(method.start, *program.command(threads, call, expected)),
                partial(job.tegula, "latency", threads=threads),
            )
            times = {"Library, ms": ours["median_ms"], "JIT, ms": jit["median_ms"]}
            table.add(str(work), row | times | {"Speed": jit["median_ms"] / ours["median_ms"]})
        if is_text:
            session = open_reference(model, None)
            calls = (encoder_call(declared, work.shape[0], length) for length in range(1, LONGEST + 1))
            errors = [program.error(method.threads, each, session.run(None, each.inputs)[0]) for each in calls]
            table.add(f"{work.kind}, every length to {LONGEST}", {"Error": max(errors)})
        else:
            board = build_program(model, job.folder / "board", shape, method.threads, *BOARD)
            error = board.error(method.threads, call, expected)
            table.add(f"{work.kind}, {BOARD[-1]} under qemu", board.sizes | {"Error": error})


def print_libraries(method: Method) -> None:
    execute(ROOT / "scripts" / "install-packages", "gcc-aarch64-linux-gnu", "libc6-dev-arm64-cross", "qemu-user")
    times = {"Threads": WHOLE, "Library, ms": TIME, "JIT, ms": TIME, "Speed": RATIO}
    table = Table("Ahead of time", times | {"Error": ERROR} | SIZES)
    for word in "mobilenetv2:1x3x224x224", "minilm:1x128":
        measure(table, Work.parse(word), method)
