"""Imports libraries in the order given, using each at once and again at the end: side_by_side.py MODEL NAME...

They bring their own copies of LLVM, protobuf, cpuinfo and OpenMP. The model multiplies a matrix by itself.
"""

import importlib
import sys
from pathlib import Path

import numpy as np

PATH, *NAMES = sys.argv[1:]
X = np.arange(300 * 300, dtype=np.float32).reshape(300, 300) % 7


def check(product):
    assert np.array_equal(product, X.astype(int) @ X.astype(int))


def use_tegula(tegula, again):
    check(tegula.load(PATH, threads=2).run({"x": X})["y"])
    # So that LLVM works again, whatever is cached.
    assert tegula.load(PATH, dtype="bfloat16" if again else "float32").run({"x": X[:1, :1] + 2})["y"] == 4


def use_torch(torch, again):
    torch.set_num_threads(2)
    check((torch.from_numpy(X) @ torch.from_numpy(X)).relu())


def use_onnxruntime(onnxruntime, again):
    check(onnxruntime.InferenceSession(PATH).run(None, {"x": X})[0])


def use_onnx(onnx, again):
    onnx.checker.check_model(onnx.load(PATH), full_check=True)


def nothing():
    pass


def use_triton(triton, again):
    source = triton.compiler.ASTSource(triton.jit(nothing), {})
    target = triton.backends.compiler.GPUTarget("cuda", 90 if again else 80, 32)
    assert ".entry nothing" in triton.compile(source, target).asm["ptx"]


for again in (False, True):
    for name in NAMES:
        globals()[f"use_{name}"](importlib.import_module(name), again)
runtimes = {word for word in Path("/proc/self/maps").read_text().split() if "/libgomp" in word or "/libomp" in word}
assert len(runtimes) == 1, runtimes
