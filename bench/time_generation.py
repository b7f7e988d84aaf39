"""Times prefill and greedy decoding, with a cache that really grows.

time_generation.py FOLDER PROMPT THREADS LOGITS RUNTIME

The folder is one that ONNX Runtime GenAI's builder made, and LOGITS has the right ones after the prompt.
Each runtime generates twice, and the second time counts.
"""

import json
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from checking import TOLERANCE, Array, Tensors, checked_error

NEW_TOKENS = 64
# The quantised files let a runtime round activations to 8 bits, which the reference does and another need not.
QUANTISED_TOLERANCE = 0.1

# Gives the logits of each new token in turn: the first after the prefill, and the others after a decode step each.
Generate = Callable[[Array], Iterator[Array]]


def generate_with(folder: Path, run: Callable[[Tensors], Tensors], text: Array | None = None) -> Generate:
    """The loop that a user writes around a runtime which knows nothing of generation.

    With a `text` that starts with the prompt, each next token comes from there.
    """
    decoder = json.loads((folder / "genai_config.json").read_text())["model"]["decoder"]
    layers = [f"{layer}.{part}" for layer in range(decoder["num_hidden_layers"]) for part in ("key", "value")]
    empty = np.zeros((1, decoder["num_key_value_heads"], 0, decoder["head_size"]), np.float32)

    def generate(prompt: Array) -> Iterator[Array]:
        cache = {f"past_key_values.{layer}": empty for layer in layers}
        ids, length = prompt[None], len(prompt)
        while True:
            outputs = run({"input_ids": ids, "attention_mask": np.ones((1, length), np.int64)} | cache)
            cache = {f"past_key_values.{layer}": outputs[f"present.{layer}"] for layer in layers}
            logits = outputs["logits"][0, -1]
            ids, length = np.array([[logits.argmax() if text is None else text[length]]]), length + 1
            yield logits

    return generate


def open_reference(folder: Path, text: Array | None = None) -> Generate:
    import onnxruntime

    session = onnxruntime.InferenceSession(folder / "model.onnx", providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return generate_with(folder, lambda inputs: dict(zip(names, session.run(names, inputs), strict=True)), text)


def open_tegula(folder: Path, threads: int, text: Array | None = None) -> Generate:
    import tegula

    return generate_with(folder, tegula.load(folder / "model.onnx", "cpu", threads=threads).run, text)


def open_genai(folder: Path, threads: int) -> Generate:
    import onnxruntime_genai as genai

    config = genai.Config(str(folder))
    config.overlay(json.dumps({"model": {"decoder": {"session_options": {"intra_op_num_threads": threads}}}}))
    model = genai.Model(config)

    def generate(prompt: Array) -> Iterator[Array]:
        settings = genai.GeneratorParams(model)
        length = len(prompt) + NEW_TOKENS + 2
        settings.set_search_options(max_length=length, min_length=length, do_sample=False)
        generator = genai.Generator(model, settings)
        generator.append_tokens(prompt)
        while True:
            logits = generator.get_logits()[0, -1]  # runs the model on the token that was chosen last
            yield logits
            generator.generate_next_token()

    return generate


def tokens_per_second(generate: Generate, prompt: Array) -> dict[str, float]:
    start = time.perf_counter()
    steps = generate(prompt)
    next(steps)
    prefilled = time.perf_counter()
    for _ in range(NEW_TOKENS):
        next(steps)
    return {"prefill": len(prompt) / (prefilled - start), "decode": NEW_TOKENS / (time.perf_counter() - prefilled)}


def prompt_of(length: int) -> Array:
    return np.random.default_rng(0).integers(1000, 30000, length)


def peak_megabytes() -> float:
    """Not from getrusage, whose peak includes that of the process that started this one."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def main(folder: Path, prompt_length: int, threads: int, expected: Path, runtime: str) -> None:
    prompt = prompt_of(prompt_length)
    generate = open_tegula(folder, threads) if runtime == "tegula" else open_genai(folder, threads)
    tolerance = TOLERANCE if folder.name.endswith("fp32") else QUANTISED_TOLERANCE
    steps = generate(prompt)
    error = checked_error(runtime, next(steps), np.load(expected), tolerance)
    for _ in range(NEW_TOKENS):
        next(steps)
    del steps
    print(json.dumps(tokens_per_second(generate, prompt) | {"error": error, "peak_mb": peak_megabytes()}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]), Path(sys.argv[4]), sys.argv[5])
