"""Makes the quantised forms of the benchmark models with ONNX Runtime's own tool, and says how to judge a result."""

import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from onnxruntime import quantization

import peers
from checking import Tensors
from method import note

# A value that rounds the other way changes all that follow, so two exact runtimes soon differ by half as much as
# quantising changed the model. A result may be this many times as far from the f32 model's as ONNX Runtime's exact one.
ALLOWANCE = 1.25


class Images:
    """To calibrate on: of the same kind as the timed input, but not the same."""

    def __init__(self) -> None:
        self.images = iter(np.random.default_rng(1).standard_normal((8, 1, 3, 224, 224), np.float32))

    def get_next(self) -> Tensors | None:
        return next(({"image": image} for image in self.images), None)


def quantise_statically(form: str, original: Path, file: Path) -> None:
    types = {"activation_type": quantization.QuantType.QUInt8, "weight_type": quantization.QuantType.QInt8}
    quantization.quantize_static(original, file, Images(), quantization.QuantFormat[form], per_channel=True, **types)


QUANTISERS: dict[str, Callable[[Path, Path], None]] = {
    "dynamic": quantization.quantize_dynamic,
    "qdq": partial(quantise_statically, "QDQ"),
    "qlinear": partial(quantise_statically, "QOperator"),
}


def original_of(name: str) -> str:
    return name.rpartition("_")[0]


def quantised_file(name: str) -> Path:
    """The name is a model's, and then a form's: resnet50_qdq."""
    if name == "minilm_published":
        return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"))
    file = peers.MODELS / f"{name}.onnx"
    if not file.exists():
        note(f"Quantising {file}")
        logging.getLogger().setLevel(logging.ERROR)  # it advises a step that folds what the exporter has folded
        with peers.staging_folder() as folder:  # the tool writes beside its input
            (folder / "original.onnx").symlink_to(peers.model_file(original_of(name)))
            QUANTISERS[name.rpartition("_")[2]](folder / "original.onnx", folder / file.name)
            (folder / file.name).rename(file)
    return file


def open_exactly(model: Path) -> onnxruntime.InferenceSession:
    """Without VNNI its default sequence saturates. The setting takes effect only with its optimisations on."""
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
