"""Installs the peers and makes the model files, once, under .cache/bench."""

import shutil
import sys
from pathlib import Path

from huggingface_hub import hf_hub_download

from method import ROOT, execute, note

ENVIRONMENT = ROOT / ".cache" / "bench" / "peers"
MODELS = ROOT / ".cache" / "bench" / "models"
PACKAGES = ["python=3.12", "onednn=3.13", "pytorch-cpu=2.10", "torchvision", "timm=1.0", "transformers=5.17", "onnx"]


def install() -> None:
    if onednn_version():
        return
    if not shutil.which("micromamba"):
        sys.exit(
            "oneDNN 3, and PyTorch to export the models, come from conda-forge, which needs micromamba on PATH.\n"
            "It is one file: see https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html\n"
            "These rows need neither: make bench ARGS='minilm linear'"
        )
    note(f"Installing from conda-forge into {ENVIRONMENT}: {' '.join(PACKAGES)}")
    execute("micromamba", "create", "--yes", "--prefix", ENVIRONMENT, "--channel", "conda-forge", *PACKAGES)


def onednn_version() -> str | None:
    return next((record.name.split("-")[1] for record in ENVIRONMENT.glob("conda-meta/onednn-[0-9]*.json")), None)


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
