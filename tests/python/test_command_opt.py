"""`tegula opt`."""

from pathlib import Path

import onnx
import pytest
from command import call, refusal
from harness import Net

KERNEL = """
kernel "square" (%x: view<f32[?]> in dense aligned, %y: mut view<f32[?]> out dense aligned) {
  %start = constant [0] : i64
  %pad = constant [0] : f32
  phase () {
    %values = load %x, %start, %pad : f32[64]
    %unused = sqrt %values : f32[64]
    %squares = mul %values, %values : f32[64]
    store %y, %start, %squares
    yield
  }
  yield
}
"""


@pytest.fixture(autouse=True)
def kernel_file(own_folder):
    Path("square.tile").write_text(KERNEL)


def test_what_it_prints_it_reads_back():
    printed = call("opt", "square.tile").stdout
    assert "%unused = sqrt %values" in printed
    assert call("opt", "/dev/stdin", input=printed).stdout == printed


def test_a_byte_order_mark_and_crlf_change_nothing():
    Path("saved.tile").write_text(KERNEL, encoding="utf-8-sig", newline="\r\n")
    assert call("opt", "saved.tile").stdout == call("opt", "square.tile").stdout


def test_calls_that_double_at_each_level_are_verified_once():
    text = 'function "0" {\nyield\n}\n'
    for level in range(1, 80):
        text += f'function "{level}" {{\ncall "{level - 1}"\ncall "{level - 1}"\nyield\n}}\n'
    text += 'function "called" depth 1 {\ncall "79"\nyield\n}\nkernel {\nyield\n}\n'
    assert 'call "79"' in call("opt", "/dev/stdin", input=text).stdout


def test_passes_run():
    printed = call("opt", "--pass", "remove-dead-code", "lower-views", "square.tile").stdout
    assert "sqrt" not in printed and "mul" in printed and "window<" in printed


@pytest.mark.parametrize(
    ("target", "cpu", "registers"),
    [
        ("x86_64-linux-gnu", "haswell", "ymm"),
        ("x86_64-linux-gnu", "skylake-avx512", "zmm"),
        ("aarch64-linux-gnu", "neoverse-n1", ".4s"),
    ],
)
def test_code_for_another_processor(target, cpu, registers):
    arguments = ["opt", "square.tile", "--target", target, "--cpu", cpu, "--emit"]
    assert "fmul" in call(*arguments, "llvm").stdout
    assert any("mul" in line and registers in line for line in call(*arguments, "asm").stdout.splitlines())


def test_faults_are_named():
    Path("bad.tile").write_text(KERNEL.replace("sqrt", "cube"))
    message = refusal("opt", "bad.tile")
    assert "bad.tile:7" in message and "cube" in message
    assert "absent.tile: No such file" in refusal("opt", "absent.tile")
    assert "abacus" in refusal("opt", "square.tile", "--emit", "asm", "--cpu", "abacus")
    assert "abacus" in refusal("opt", "square.tile", "--emit", "asm", "--target", "abacus")


def test_a_model_prints_as_a_graph_that_reads_back_and_lowers_alike():
    net = Net(operands="symbolic")
    image = net.op("Relu", net.convolution(net.data((2, 3, 9, 9), fixed=(1,)), 3, 8, (3, 3), strides=[2, 2]))
    net.case("Softmax", net.op("MatMul", net.op("ReduceMean", image, [2, 3], keepdims=0), net.random((8, 16))))
    onnx.save(net.model(), "model.onnx")
    imported = call("opt", "model.onnx").stdout
    Path("model.graph").write_text(imported)
    assert "conv_nchw" in imported and call("opt", "model.graph").stdout == imported
    lowered = call("opt", "model.onnx", "--pass", "all").stdout
    assert "conv_nchw" not in lowered and "= convolution" in lowered and "= matmul" in lowered
    assert call("opt", "model.graph", "--pass", "all").stdout == lowered
    assert "no pass 'simplify' on graphs" in refusal("opt", "model.graph", "--pass", "simplify")
