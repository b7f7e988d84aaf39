"""Models of other fields than those of the `models` suite, each with calls as its users make them."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnx import helper, numpy_helper

import peers
from calls import Call
from checking import Array

Application = tuple[Path, list[Call]]

PHONEMES = 60  # a sentence


def normal(*shape: int, seed: int = 0) -> Array:
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def token_ids(vocabulary: int, count: int) -> Array:
    return np.random.default_rng(0).integers(1, vocabulary, (1, count))


def exported(name: str, input_name: str, *shape: int) -> Application:
    return peers.model_file(name), [Call({input_name: normal(*shape)})]


def t5_encoder() -> Application:
    ids = token_ids(32000, 128)
    return peers.model_file("t5_encoder"), [Call({"input_ids": ids, "attention_mask": np.ones_like(ids)})]


def detector(name: str, side: int, images: int) -> Application:
    """Each image gives other counts of boxes, so shapes inside the model change from call to call."""
    pixels = (np.random.default_rng(seed).random((3, side, side), np.float32) for seed in range(images))
    return peers.model_file(name), [Call({"image": image}) for image in pixels]


def without_noise(name: str, repository: str, file: str) -> Path:
    """Runtimes draw different random numbers, so each draw becomes its distribution's mean."""
    path = peers.MODELS / f"{name}.onnx"
    if not path.exists():
        model = onnx.load(hf_hub_download(repository, file))
        nodes = []
        for node in model.graph.node:
            mean = {"RandomNormalLike": 0.0, "RandomUniformLike": 0.5}.get(node.op_type)
            if mean is None:
                nodes.append(node)
                continue
            shape, value = f"{node.output[0]}_shape", numpy_helper.from_array(np.array([mean], np.float32))
            nodes.append(helper.make_node("Shape", node.input, [shape]))
            nodes.append(helper.make_node("ConstantOfShape", [shape], node.output, value=value))
        del model.graph.node[:]
        model.graph.node.extend(nodes)
        with peers.staging_folder() as folder:
            onnx.save(model, folder / path.name)
            (folder / path.name).rename(path)
    return path


def piper() -> Application:
    file = without_noise("piper", "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    scales = np.array([0.667, 1, 0.8], np.float32)  # of the noise, the length and the durations' noise
    return file, [Call({"input": token_ids(100, PHONEMES), "input_lengths": np.array([PHONEMES]), "scales": scales})]


CASES: dict[str, Callable[[], Application]] = {
    "whisper_encoder": partial(exported, "whisper_encoder", "input_features", 1, 80, 3000),
    "wav2vec2": partial(exported, "wav2vec2", "input_values", 1, 80000),
    "t5_encoder": t5_encoder,
    "piper": piper,
    "unet": partial(exported, "unet", "image", 1, 3, 256, 256),
    "faster_rcnn": partial(detector, "faster_rcnn", 320, 1),
    "ssdlite": partial(detector, "ssdlite", 320, 8),
    "lstm": partial(exported, "lstm", "sequence", 200, 1, 512),
    "gru": partial(exported, "gru", "sequence", 200, 1, 512),
}
