"""Installs the peers and makes the model files, once, under .cache/bench."""

import importlib.metadata
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import hf_hub_download

from method import ROOT, execute, note

ENVIRONMENT = ROOT / ".cache" / "bench" / "peers"
WHEELS = ROOT / ".cache" / "bench" / "wheels"
MODELS = ROOT / ".cache" / "bench" / "models"
PACKAGES = ["python=3.12", "onednn=3.13", "pytorch-cpu=2.10", "torchvision", "timm=1.0", "transformers=5.17", "onnx"]
WHEEL_VERSIONS = {"openvino": "2026.5.1", "ncnn": "1.0.20261020", "pnnx": "20261020", "onnxruntime-genai": "0.18.0"}
# Each gets an environment of its own over the peers', since Optimum needs an older Transformers.
EXPORTERS = {
    "dynamo": ["onnxscript==0.7.2"],
    "optimum": ["optimum-onnx==0.1.0", "onnxruntime==1.32.0", "accelerate"],
    "genai": ["onnxruntime-genai==0.18.0", "onnxruntime==1.32.0", "onnx-ir"],
}


def install() -> None:
    if onednn_version():
        return
    if not shutil.which("micromamba"):
        sys.exit(
            "oneDNN 3, and PyTorch to export the models, come from conda-forge, which needs micromamba on PATH.\n"
            "It is one file: see https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html\n"
            "These need neither: make bench ARGS='minilm linear lengths serving depth scalar'"
        )
    note(f"Installing from conda-forge into {ENVIRONMENT}: {' '.join(PACKAGES)}")
    execute("micromamba", "create", "--yes", "--prefix", ENVIRONMENT, "--channel", "conda-forge", *PACKAGES)


def wheel_versions() -> dict[str, str]:
    return {each.name: each.version for each in importlib.metadata.distributions(path=[str(WHEELS)])}


def install_wheels() -> None:
    """Without their dependencies, such as PyTorch and telemetry: of those they need only NumPy."""
    if wheel_versions() != WHEEL_VERSIONS:
        wanted = [f"{name}=={version}" for name, version in WHEEL_VERSIONS.items()]
        note(f"Installing from PyPI into {WHEELS}: {' '.join(wanted)}")
        shutil.rmtree(WHEELS, ignore_errors=True)
        execute(sys.executable, "-m", "pip", "install", "--no-deps", "--target", WHEELS, *wanted)


def versions() -> dict[str, str]:
    onednn = onednn_version()
    found = {name: importlib.metadata.version(name) for name in ("onnxruntime", "torch")} | wheel_versions()
    return found | ({"onednn": onednn} if onednn else {})


def onednn_version() -> str | None:
    return next((record.name.split("-")[1] for record in ENVIRONMENT.glob("conda-meta/onednn-[0-9]*.json")), None)


@contextmanager
def staging_folder() -> Iterator[Path]:
    """What is made in it can be renamed into place, so that an interrupted run leaves no part of a model."""
    MODELS.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=MODELS) as folder:
        yield Path(folder)


def model_file(name: str) -> Path:
    if name == "minilm":
        return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    file = MODELS / f"{name}.onnx"
    if not file.exists():
        install()
        note(f"Exporting {file}")
        MODELS.mkdir(parents=True, exist_ok=True)
        execute(ENVIRONMENT / "bin" / "python", "-W", "ignore", ROOT / "bench" / "export.py", name, file)
    return file


def exporter_python(name: str) -> Path:
    folder = MODELS.parent / name
    if not (folder / "installed").exists():
        install()
        note(f"Installing from PyPI into {folder}: {' '.join(EXPORTERS[name])}")
        execute(ENVIRONMENT / "bin" / "python", "-m", "venv", "--system-site-packages", folder)
        execute(folder / "bin" / "python", "-m", "pip", "install", *EXPORTERS[name], quiet=True)
        (folder / "installed").touch()
    return folder / "bin" / "python"


def exported_folder(name: str, *command: object) -> Path:
    """The command takes the folder as its last word, and may write weights beside the model."""
    folder = MODELS / name
    if not folder.exists():
        note(f"Exporting {folder}")
        with staging_folder() as staging:
            (staging / name).mkdir()
            execute(*command, staging / name, quiet=True)
            (staging / name).rename(folder)
    return folder


def dynamo_file(name: str) -> Path:
    command = exporter_python("dynamo"), ROOT / "bench" / "export.py", "--dynamo", name
    return exported_folder(f"dynamo-{name}", *command) / "model.onnx"


def optimum_file(repository: str, task: str, part: str = "model", optimised: bool = False) -> Path:
    """An optimised file has ONNX Runtime's own operators for attention, normalisation and GELU."""
    command = exporter_python("optimum"), "-m", "optimum.exporters.onnx", "--model", repository, "--task", task
    name = f"{'optimised' if optimised else 'optimum'}-{Path(repository).name}"
    return exported_folder(name, *command, *(["--optimize", "O2"] if optimised else [])) / f"{part}.onnx"


def ncnn_files(name: str, shape: tuple[int, ...]) -> Path:
    """The path of the model as pnnx converts it, less .param or .bin."""
    stem = MODELS / f"{name}-{'x'.join(map(str, shape))}.ncnn"
    if not Path(f"{stem}.param").exists():
        with staging_folder() as folder:  # pnnx writes many files beside its input
            link = folder / "model.onnx"
            link.symlink_to(model_file(name))
            execute(WHEELS / "pnnx" / "pnnx", link, f"inputshape=[{','.join(map(str, shape))}]", "fp16=0", quiet=True)
            for suffix in ("bin", "param"):
                link.with_name(f"model.ncnn.{suffix}").rename(f"{stem}.{suffix}")
    return stem
