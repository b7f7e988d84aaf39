"""Which NVRTC serves which card and driver, and what an old driver is spared. Mocks stand in for NVIDIA's libraries."""

import json
import os
import re
import subprocess
from pathlib import Path

import onnx
import pytest
from harness import BINARIES, ROOT, Net
from library import output_of

ARCHITECTURES = {(12, 0): "50,70,75,80,90", (12, 8): "50,70,75,80,90,100,120", (13, 0): "75,80,90,100,120"}


def install(folder, card, driver, compilers):
    """Gives a function that runs the command with these libraries."""

    def build(name, **macros):
        definitions = [f"-D{macro}={value}" for macro, value in macros.items()]
        output_of("cc", "-shared", "-fPIC", *definitions, ROOT / "tests/files/mock_cuda.c", "-o", folder / name)

    build("libcuda.so.1", ARCHITECTURE=card, RELEASE=driver)
    for major, minor in compilers:
        build(f"libnvrtc.so.{major}", NVRTC_MAJOR=major, NVRTC_MINOR=minor, ARCHITECTURES=ARCHITECTURES[major, minor])
    settings = os.environ | {"LD_LIBRARY_PATH": str(folder), "TEGULA_CACHE_DIR": ""}
    return lambda *words: subprocess.run(
        [BINARIES / "tegula", *words], env=settings, capture_output=True, text=True, timeout=300, check=True
    )


def requests_of(command, folder):
    """All that the mocks are asked while a model of three kernels runs several times."""
    net = Net()
    x = net.data((8, 8))
    net.case("MatMul", net.op("MatMul", net.op("MatMul", x, x), x), x)
    onnx.save(net.model(), folder / "model.onnx")
    return set(command("bench", folder / "model.onnx", "--device", "cuda").stderr.splitlines())


@pytest.mark.parametrize(
    ("card", "driver", "compilers", "compiled", "loaded"),
    [
        (90, 13000, [(12, 8), (13, 0)], "NVRTC 13 --gpu-architecture=sm_90a", "cubin"),
        (70, 13000, [(12, 8), (13, 0)], "NVRTC 12 --gpu-architecture=sm_70", "cubin"),
        (80, 12020, [(12, 8), (13, 0)], "NVRTC 12 --gpu-architecture=sm_80", "cubin"),
        (990, 12080, [(12, 0)], "NVRTC 12 --gpu-architecture=compute_90", "PTX"),
    ],
)
def test_the_compiler_suits_the_card_and_the_driver(tmp_path, card, driver, compilers, compiled, loaded):
    requests = requests_of(install(tmp_path, card, driver, compilers), tmp_path)
    assert {line for line in requests if line.startswith(("NVRTC", "loaded"))} == {compiled, f"loaded {loaded}"}


def test_a_card_that_no_compiler_suits_is_unavailable(tmp_path):
    devices = json.loads(install(tmp_path, 35, 12020, [(12, 8), (13, 0)])("devices", "--json").stdout)
    (cuda,) = [device for device in devices if device["name"] == "cuda"]
    assert not cuda["available"]
    assert "NVRTC 13 would be newer than the driver's CUDA 12.2; NVRTC 12.8 lacks sm_35" in cuda["description"]


@pytest.mark.parametrize(("driver", "captures_them"), [(12020, False), (12030, True)])
def test_dependent_launches_go_into_a_graph_only_if_the_driver_takes_them(tmp_path, driver, captures_them):
    requests = requests_of(install(tmp_path, 90, driver, [(12, 0)]), tmp_path)
    assert {"launched early", "captured in order"} <= requests
    assert ("captured early" in requests) == captures_them


def test_nvrtc_works_where_the_loader_does_not_search():
    if not any(Path("/usr/local/cuda/lib64").glob("libnvrtc.so.1[23]")):
        pytest.skip("there is no NVRTC in /usr/local/cuda")
    fuzzer = BINARIES / "tegula-fuzz"
    loader = re.search(rb"/\S*ld-linux\S*", output_of("ldd", fuzzer))[0].decode()
    settings = os.environ | {"LD_LIBRARY_PATH": ""}
    assert b"1 kernels agree" in output_of(
        loader, "--inhibit-cache", fuzzer, "--gpu", "nvrtc", "--count", "1", env=settings
    )


def test_attention_in_16_bits_keeps_its_tensor_cores_and_tma(tmp_path, monkeypatch):
    monkeypatch.setenv("TEGULA_DUMP_SOURCE", "1")
    net = Net(23)
    net.case("Attention", *(net.data((2, 4, 200, 64)) for _ in "qkv"))
    onnx.save(net.model(), tmp_path / "model.onnx")
    command = install(tmp_path, 90, 13000, [(13, 0)])
    source = command("bench", tmp_path / "model.onnx", "--device", "cuda", "--dtype", "bf16").stderr
    assert "wgmma.mma_async" in source and "cp.async.bulk.tensor" in source
