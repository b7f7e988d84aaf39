"""Embeds a few sentences with all-MiniLM-L6-v2, which the `tegula` command compiles and runs."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
TEGULA = Path(os.environ.get("TEGULA_BUILD", Path(__file__).parents[1] / "build")) / "bin" / "tegula"
SENTENCES = [
    "The storm blew several tiles off the roof.",
    "High winds damaged the top of the house.",
    "The compiler turns loops into vector instructions.",
    "This optimiser generates SIMD code.",
    "She baked bread with rosemary and olives.",
]


def tegula(*arguments: str | Path) -> str:
    finished = subprocess.run([TEGULA, *arguments], stdout=subprocess.PIPE, text=True)
    if finished.returncode != 0:
        sys.exit(f"tegula {arguments[0]} failed with status {finished.returncode}")
    return finished.stdout


def run_and_time(model: str | Path, inputs: Mapping[str, NDArray[Any]], folder: Path) -> NDArray[np.float32]:
    options = []
    for name, array in inputs.items():
        np.save(folder / f"{name}.npy", array)
        options += ["--input", f"{name}={folder / name}.npy"]
    timing = json.loads(tegula("bench", model, *options, "--json"))
    print(
        f"Ready in {timing['compile_ms'] / 1000:.2f} s: {timing['kernels_compiled']} kernels compiled,"
        f" {timing['kernels_loaded']} loaded from the cache.\n"
        f"Latency: {timing['median_ms']:.2f} ms on {timing['device']} with {timing['threads']} threads."
    )
    tegula("run", model, *options, "--output-dir", folder)
    return np.asarray(np.load(folder / "output_0.npy"), np.float32)


def embed_sentences(model: str, tokenizer_file: str, folder: Path) -> None:
    tokenizer = Tokenizer.from_file(tokenizer_file)
    tokenizer.enable_padding()  # to the longest sentence
    encodings = tokenizer.encode_batch(SENTENCES)
    ids = np.array([encoding.ids for encoding in encodings], np.int64)
    mask = np.array([encoding.attention_mask for encoding in encodings], np.int64)
    print(f"Embedding {len(ids)} sentences of up to {ids.shape[1]} tokens.", flush=True)
    inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
    states = run_and_time(model, inputs, folder)

    embeddings = (states * mask[..., None]).sum(axis=1)
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    print("\nCosine similarities:")
    for similarities, sentence in zip(embeddings @ embeddings.T, SENTENCES, strict=True):
        print(*(f"{value:5.2f}" for value in similarities), "", sentence)


def run_generated_model(folder: Path) -> None:
    random = np.random.default_rng(0)
    x, up, down = (random.standard_normal(shape, np.float32) for shape in [(128, 384), (384, 1536), (1536, 384)])
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]>
        two_layers (float[rows, 384] x) => (float[rows, 384] y) {
            wide = MatMul(x, up)
            active = Relu(wide)
            y = MatMul(active, down)
        }""")
    model.graph.initializer.extend([onnx.numpy_helper.from_array(up, "up"), onnx.numpy_helper.from_array(down, "down")])
    onnx.save(model, folder / "generated.onnx")
    y = run_and_time(folder / "generated.onnx", {"x": x}, folder)

    expected = np.maximum(x @ up, 0) @ down
    error = np.linalg.norm(y - expected) / np.linalg.norm(expected)
    print(f"The result is within {error:.1e} of NumPy's.")
    if not error < 1e-4:
        sys.exit("That is too far.")


def main(folder: Path) -> None:
    print(f"\nFetching {REPOSITORY} (90 MB, once) from huggingface.co.", flush=True)
    try:
        tokenizer, model = (hf_hub_download(REPOSITORY, file) for file in ["tokenizer.json", "onnx/model.onnx"])
    except Exception as error:  # the hub's client lets its HTTP library's errors through
        print(f"That failed ({type(error).__name__}): offline? Running a generated model in its place.", flush=True)
        run_generated_model(folder)
    else:
        embed_sentences(model, tokenizer, folder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
