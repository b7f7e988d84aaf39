"""Real models on the simulated devices, against the cpu."""

import json
import tempfile
import time
from pathlib import Path

import numpy as np

import peers
from calls import declared_inputs, model_calls
from checking import Array, Tensors, checked_error
from method import TEGULA, execute

SHAPES = {"minilm": (1, 128), "resnet18": (1, 3, 224, 224)}


def save_inputs(inputs: Tensors, folder: Path) -> list[str]:
    """Gives a NAME=FILE word for each."""
    for name, array in inputs.items():
        np.save(folder / f"{name}.npy", array)
    return [f"{name}={folder / name}.npy" for name in inputs]


def run(device: str, arguments: list[object], folder: Path) -> tuple[Array, str]:
    """The first output, and what the command printed. Any report of the simulator's ends the benchmark."""
    printed = execute(TEGULA, "run", *arguments, "--device", device, "--output-dir", folder)
    return np.asarray(np.load(folder / "output_0.npy")), printed


def print_simulated() -> None:
    files = {name: peers.model_file(name) for name in SHAPES}
    listed = json.loads(execute(TEGULA, "devices", "--json"))
    print("\n| Work | Device | Modelled, ms | Host, s | L2 error from cpu |\n|---|---|--:|--:|--:|")
    for name, shape in SHAPES.items():
        with tempfile.TemporaryDirectory() as path:
            folder = Path(path)
            (call,) = model_calls(declared_inputs(files[name]), shape)
            arguments: list[object] = [files[name], "--input", *save_inputs(call.inputs, folder)]
            expected, _ = run("cpu", arguments, folder)
            for device in (entry["name"] for entry in listed if entry["name"].startswith("sim:")):
                start = time.monotonic()
                actual, printed = run(device, arguments, folder)
                seconds = time.monotonic() - start
                error = checked_error(f"{name} on {device}", actual, expected)
                modelled = float(printed.split("Modelled time:")[1].split()[0])
                work = f"{name}:{'x'.join(map(str, shape))}"
                print(f"| {work} | {device} | {modelled:.4g} | {seconds:.1f} | {error:.1e} |", flush=True)
