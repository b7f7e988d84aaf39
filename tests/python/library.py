"""Compiles models ahead of time, and runs the libraries from C programs."""

import io
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnx
from command import call
from harness import ROOT, difference, onnx_runtime

STRICT = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
OK, ERROR_CPU, ERROR_ARGUMENT, ERROR_EXTENT, ERROR_FAULT = range(5)


def output_of(*command, **options):
    process = subprocess.run(list(map(str, command)), capture_output=True, timeout=300, check=False, **options)
    assert process.returncode == 0, f"{command[0]}: {process.returncode} {process.stderr.decode(errors='replace')}"
    return process.stdout


def run_c(source, *words, compiler=("cc", "-xc", *STRICT)):
    """Builds a program in the current folder, with these libraries and flags, and gives what it prints."""
    Path("main.c").write_text(source)
    output_of(*compiler, "main.c", "-xnone", *words, "-o", "main")
    return output_of("./main").decode()


def extents_of(declared):
    """The names of an input's open extents, with None for a fixed one."""
    dims = enumerate(declared.type.tensor_type.shape.dim)
    return [None if dim.HasField("dim_value") else dim.dim_param or f"{declared.name}[{axis}]" for axis, dim in dims]


class Library:
    """`ranges` has, for each open extent by its name, a number or a text such as "1..8"."""

    def __init__(self, folder, model, ranges=None, *flags):
        self.folder, self.model, ranges = Path(tempfile.mkdtemp(dir=folder)), model, ranges or {}
        self.extents, shapes = {}, []
        for declared in model.graph.input:
            names, dims = extents_of(declared), declared.type.tensor_type.shape.dim
            words = [str(ranges[name] if name else dim.dim_value) for name, dim in zip(names, dims, strict=True)]
            shapes += ["--shape", f"{declared.name}={'x'.join(words)}"] if any(names) else []
            for axis, (name, word) in enumerate(zip(names, words, strict=True)):
                if ".." in word:
                    self.extents.setdefault(name, (declared.name, axis))
        onnx.save(model, self.folder / "model.onnx")
        call("compile", self.folder / "model.onnx", *shapes, "--name", "m", "-o", self.folder, *flags)
        self.header = (self.folder / "m.h").read_text()

        tensors = len(model.graph.input) + len(model.graph.output)
        arguments = [f"tensor[{n}]" for n in range(tensors)] + [f"extent[{n}]" for n in range(len(self.extents))]
        macros = {"TENSORS": tensors, "INPUTS": len(model.graph.input), "EXTENTS": len(self.extents)}
        self.is_arm = "aarch64" in self.header.splitlines()[0]
        output_of(
            *(["aarch64-linux-gnu-gcc", "-static"] if self.is_arm else ["cc"]),
            *STRICT,
            *(f"-D{name}={value}" for name, value in (macros | {"ARGUMENTS": ",".join(arguments)}).items()),
            *("-I", self.folder, ROOT / "tests" / "files" / "library_caller.c", self.folder / "libm.a"),
            *("-pthread", "-o", self.folder / "caller"),
        )

    def constant(self, name):
        return int(re.search(rf"#define m_{name} (\d+)", self.header)[1])

    def attempt(self, requests, emulated=None):
        """Each request is the threads, the inputs by name, and arrays like the outputs. Gives statuses and outputs."""
        sent = b""
        for threads, feeds, outputs in requests:
            inputs = [feeds[declared.name] for declared in self.model.graph.input]
            extents = [feeds[name].shape[axis] for name, axis in self.extents.values()]
            sent += np.int64([threads, *extents, *(array.nbytes for array in [*inputs, *outputs])]).tobytes()
            sent += b"".join(array.tobytes() for array in inputs)
        emulator = [f"qemu-{'aarch64' if self.is_arm else 'x86_64'}", "-cpu", emulated] if emulated else []
        answers = io.BytesIO(output_of(*emulator, self.folder / "caller", input=sent))

        def read(like):
            return np.frombuffer(answers.read(like.nbytes), like.dtype).reshape(like.shape)

        return [(int(read(np.int64(0))), [read(like) for like in outputs]) for _, _, outputs in requests]

    def status(self, feeds, outputs, threads=0, emulated=None):
        return self.attempt([(threads, feeds, outputs)], emulated)[0][0]

    def check(self, *cases, oracle=onnx_runtime, tolerance=1e-4, threads=(0, 2), emulated=None):
        """Each case is a set of inputs. The outputs must be the oracle's, and the same bits for any threads."""
        expected = [oracle(self.model, feeds) for feeds in cases]
        requests = [
            (count, feeds, outputs) for feeds, outputs in zip(cases, expected, strict=True) for count in threads
        ]
        answers = self.attempt(requests, emulated)
        for index, ((count, feeds, wanted), (status, outputs)) in enumerate(zip(requests, answers, strict=True)):
            where = f"threads {count}, shapes {[array.shape for array in feeds.values()]}"
            assert status == OK, where
            for ours, first, theirs in zip(outputs, answers[index - index % len(threads)][1], wanted, strict=True):
                assert not (problem := difference(ours, theirs, tolerance)), f"{where}: {problem}"
                assert ours.tobytes() == first.tobytes(), where
        return [outputs for _, outputs in answers[:: len(threads)]]


def feeds_at(net, **extents):
    """New values for the net's inputs, where its named extents have these values."""
    feeds = {}
    for declared in net.inputs:
        old = net.feeds[declared.name]
        shape = [extents.get(name, n) for name, n in zip(extents_of(declared), old.shape, strict=True)]
        feeds[declared.name] = net.rng.choice(old.ravel(), shape)
    return feeds
