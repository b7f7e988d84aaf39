"""Runs the AArch64 code of the op tests under qemu. All of them with TEGULA_AARCH64=all, else a sample."""

import math
import os
import shutil
import subprocess

import numpy as np
import pytest
from harness import BINARIES
from test_ir_ops import CASES, built, gangs, phases_and_reports

ASSEMBLER, LINKER, EMULATOR = "aarch64-linux-gnu-as", "aarch64-linux-gnu-ld", "qemu-aarch64"
pytestmark = pytest.mark.skipif(
    not all(map(shutil.which, (ASSEMBLER, LINKER, EMULATOR))), reason="needs binutils-aarch64-linux-gnu and qemu-user"
)

# Calls the one task of phase 0, then writes all the arguments to standard output. No library is linked, so the code
# fails to link if it calls anything but memcpy.
CALLER = """
    .globl _start, memcpy
_start:
    ldr x0, =words; ldr x1, =workspace; mov x2, 0; mov x3, 1; mov x4, 0; bl phase_0
    mov x0, 1; ldr x1, =arguments; ldr x2, =arguments_end; sub x2, x2, x1; mov x8, 64; svc 0  // write
    mov x0, 0; mov x8, 93; svc 0  // exit
memcpy:
    cbz x2, 1f; sub x2, x2, 1; ldrb w3, [x1, x2]; strb w3, [x0, x2]; b memcpy
1:  ret
    .comm workspace, 1 << 24, 64
    .data
    .balign 64
arguments:
    .incbin "arguments"
arguments_end:
words:
"""


def chosen(build, dtype):
    if build in (phases_and_reports, gangs):  # need a host
        return False
    sample = {"elementwise": ("f16", "i64"), "casts": ("bf16", "i64", "u64"), "maths": ("f32", "f64", "f16")}
    sample |= {"products": ("i8", "bf16"), "blocked_products": ("f32", "i8"), "reading": ("u8",)}
    return os.environ.get("TEGULA_AARCH64") == "all" or dtype in sample.get(build.__name__, ("f32",))


def stored_form(array, parameter):
    """The elements as they lie in memory, and the strides that a launch gives for them."""
    if "panels 8" not in parameter:
        return array, [math.prod(array.shape[axis + 1 :]) for axis in range(array.ndim)]
    group = {"int8": 4, "uint8": 4, "bfloat16": 2}.get(array.dtype.name, 1)
    padded = np.pad(array, [(0, 0)] * (array.ndim - 2) + [(0, -array.shape[-2] % group), (0, -array.shape[-1] % 8)])
    words = padded.reshape(*array.shape[:-2], padded.shape[-2] // group, group, -1, 8)
    panels = np.moveaxis(words, (-2, -3), (-4, -1))
    return panels, [*stored_form(padded, "")[1][:-2], 0, 0]


@pytest.mark.parametrize(("build", "dtype"), [case for case in CASES if chosen(*case.values)])
def test_op(build, dtype, tmp_path):
    def run(*command):
        process = subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=120, check=False)
        assert process.returncode == 0, process.stderr.decode()
        return process.stdout

    kernel = built(build, dtype)
    image, offsets, words = b"", [], []
    for array, parameter in zip(kernel.arrays, kernel.parameters, strict=True):
        elements, strides = stored_form(array, parameter)
        offsets.append(len(image))
        words += [f"arguments + {len(image)}", *array.shape, *strides]
        image += elements.tobytes() + b"\xff" * (-elements.nbytes % 8)
    (tmp_path / "arguments").write_bytes(image)
    (tmp_path / "caller.s").write_text(CALLER + "".join(f".quad {word}\n" for word in words))
    (tmp_path / "kernel.tile").write_text(kernel.text())
    processor = "neoverse-n1"
    flags = ["--emit", "asm", "--target", "aarch64-linux-gnu", "--cpu", processor]
    (tmp_path / "kernel.s").write_bytes(run(BINARIES / "tegula", "opt", "kernel.tile", *flags))
    for name in ("kernel", "caller"):
        run(ASSEMBLER, f"-mcpu={processor}", f"{name}.s", "-o", f"{name}.o")
    run(LINKER, "kernel.o", "caller.o", "-o", "program")
    result = run(EMULATOR, "-cpu", processor, "program")
    kernel.compare(lambda index: result[offsets[index] :][: kernel.arrays[index].nbytes])
