"""Single kernels, compiled ahead of time by tests/drivers/compile_kernels.cpp and run from C."""

from pathlib import Path

import numpy as np
import pytest
from harness import BINARIES
from library import ERROR_EXTENT, ERROR_FAULT, OK, STRICT, output_of

pytestmark = pytest.mark.usefixtures("own_folder")

PROGRAM = """
#include <stdio.h>
#include "k.h"
static char workspace[k_WORKSPACE_BYTES] __attribute__((aligned(k_WORKSPACE_ALIGNMENT)));
int main(void) {{ {}
return 0; }}
"""


def numbers_printed(kernel, body, arm=False):
    assert not output_of(BINARIES / "compile_kernels", kernel, *(["aarch64-linux-gnu"] if arm else []))
    Path("main.c").write_text(PROGRAM.format(body))
    output_of(*(["aarch64-linux-gnu-gcc", "-static"] if arm else ["cc"]), *STRICT, "main.c", "libk.a", "-o", "main")
    return [float(word) for word in output_of(*(["qemu-aarch64"] if arm else []), "./main").split()]


@pytest.mark.parametrize("arm", [False, True])
def test_scalars_a_range_and_weights_that_were_packed_for_the_host(arm):
    body = """
        static float x[11 * 20], y[12 * 70];
        for (int i = 0; i < 11 * 20; ++i) x[i] = (float)(i % 7);
        printf("%d %d\\n", k_run(NULL, 0.5f, -3, NULL, 0, workspace, NULL), k_run(x, 0.5f, -3, y, 11, workspace, NULL));
        for (int i = 0; i < 12 * 70; ++i) printf("%f\\n", y[i]);"""
    empty, status, *y = numbers_printed("affine", body, arm)
    expected = 0.5 * (np.arange(11 * 20) % 7).reshape(11, 20) @ np.arange(20 * 70).reshape(20, 70) - 3
    assert (empty, status) == (OK, OK)
    assert y == [*expected.ravel(), *[0] * 70]


def test_pins_requirements_checks_and_phases():
    body = """
        int32_t total = 0, x[] = {1, 2, 3, 4, 5, 6}, negative[] = {1, -9, 3};
        printf("%d\\n", k_run(x, &total, 4, workspace, NULL));
        printf("%d\\n", k_run(negative, &total, 3, workspace, NULL));
        printf("%d\\n", k_run(x, &total, 6, workspace, NULL));
        printf("%d %d %d\\n", total, x[0], x[5]);
        printf("%d\\n", k_run(x + 3, &total, 3, workspace, NULL));
        printf("%d %d %d\\n", total, x[3], x[5]);"""
    assert numbers_printed("centre", body) == [ERROR_EXTENT, ERROR_FAULT, OK, 21, -15, 15, OK, 27, -18, 18]


def test_abort_and_exit_are_faults():
    body = """
        int32_t total, x[] = {100, 0, 0, 200, 0, 0, 300, 0, 0};
        for (int i = 0; i < 9; i += 3) printf("%d\\n", k_run(x + i, &total, 3, workspace, NULL));"""
    assert numbers_printed("centre", body) == [ERROR_FAULT, ERROR_FAULT, OK]


def test_recursion_and_its_limit():
    body = """
        int32_t x[] = {0, 4, 60}, deep[] = {1, 64, 1}, y[3];
        printf("%d\\n", k_run(deep, y, workspace, NULL));
        printf("%d\\n", k_run(x, y, workspace, NULL));
        printf("%d %d %d\\n", y[0], y[1], y[2]);"""
    assert numbers_printed("triangles", body) == [ERROR_FAULT, OK, 0, 10, 1830]


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        ("unmet", "cannot take (i32[4], i32[1]): whole triples"),
        ("pinned", "more than 256 values"),
        ("open", "n needs a value or a range"),
        ("few", "takes 2 arguments, got 1"),
        ("constant", "only an In can"),
        ("gang", "it has a gang"),
    ],
)
def test_refusals(kernel, message):
    assert message in output_of(BINARIES / "compile_kernels", kernel).decode()
    assert not list(Path().iterdir())
