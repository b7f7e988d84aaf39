"""`tegula monitor`, against the system's own figures."""

import json
import os
import subprocess

import pytest
from harness import BINARIES, require_device

ROWS = ["model", "driver", "memory", "load", "bandwidth", "power", "temperature", "fan"]
COMMAND = [BINARIES / "tegula", "monitor"]


def monitor(*flags):
    return subprocess.run([*COMMAND, *flags], stdout=subprocess.PIPE, text=True, check=True, timeout=60).stdout


def test_the_cpu():
    devices = json.loads(monitor("--json"))
    assert not [each for each in devices if each["name"].startswith(("sim", "interp"))]
    cpu = devices[0]
    assert (cpu["name"], cpu["driver"]) == ("cpu", f"Linux {os.uname().release}")
    assert cpu["memory_bytes"] == pytest.approx(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), rel=0.01)
    assert 0 < cpu["used_bytes"] < cpu["memory_bytes"]
    assert 0 <= cpu["load"] <= 1
    assert cpu["model"]


def test_a_simulated_device_has_only_a_model():
    name, *lines = monitor("--device", "sim:cube").splitlines()
    rows = dict(line.split(maxsplit=1) for line in lines)
    assert (name, list(rows)) == ("sim:cube", ROWS)
    assert rows.pop("model").startswith("simulated")
    assert set(rows.values()) == {"unavailable"}


def test_live_json_is_a_line_at_a_time_and_ends_with_its_reader():
    with subprocess.Popen([*COMMAND, "--device", "cpu", "--json", "--live", "0.1"], stdout=subprocess.PIPE) as process:
        assert [json.loads(process.stdout.readline())[0]["name"] for _ in range(3)] == ["cpu"] * 3
        process.stdout.close()
        assert process.wait(60) != 0


@pytest.mark.parametrize(("flags", "status"), [("--live 0", 2), ("--live nan", 2), ("--device nothing", 1)])
def test_refusals(flags, status):
    assert subprocess.run([*COMMAND, *flags.split()], capture_output=True, check=False, timeout=60).returncode == status


def test_cuda_agrees_with_nvidia_smi():
    require_device("cuda")
    (ours,) = json.loads(monitor("--device", "cuda", "--json"))
    query = "--query-gpu=name,driver_version,memory.total,temperature.gpu,fan.speed,power.limit"
    text = subprocess.check_output(["nvidia-smi", "--id=0", query, "--format=csv,noheader,nounits"], text=True)
    name, driver, mebibytes, celsius, fan, most_watts = text.strip().split(", ")
    assert (ours["model"], ours["driver"]) == (name, f"NVIDIA {driver}")
    assert ours["memory_bytes"] == pytest.approx(float(mebibytes) * 2**20, rel=1e-3)
    assert ours["celsius"] == pytest.approx(float(celsius), abs=10)
    assert (ours["fan_share"] is None) == ("N/A" in fan)
    assert 0 < ours["watts"] < 1.5 * float(most_watts)
