"""Runs real models, as each exporter writes them, on Tegula and on ONNX Runtime, and prints how they agree."""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import peers
from calls import encoder_call
from checking import TOLERANCE, Tensors, relative_error
from job import open_reference
from method import TEGULA, note
from quantise import ALLOWANCE, open_exactly, quantised_file
from table import ERROR, Row, Table

COLUMNS = {"L2 error": ERROR, "Allowed": ERROR, "Same tokens": "{}", "Result": "{}"}
PROMPT = "The tiles on the roof of the old house were"
WHISPER_PROMPT = [50258, 50259, 50359, 50363]  # start, English, transcribe, no timestamps


class Failure(Exception):
    """Tegula gave no result, or one of another shape."""


@dataclass
class Runtimes:
    """Each runs one file on those of the given tensors that it takes."""

    file: Path
    session: onnxruntime.InferenceSession
    options: list[str]

    @property
    def declared(self) -> dict[str, list[int | str]]:
        return {each.name: each.shape for each in self.session.get_inputs()}

    @property
    def outputs(self) -> list[str]:
        return [output.name for output in self.session.get_outputs()]

    def theirs(self, tensors: Tensors) -> Tensors:
        results = self.session.run(None, {name: tensors[name] for name in self.declared})
        return dict(zip(self.outputs, results, strict=True))

    def ours(self, tensors: Tensors) -> Tensors:
        with tempfile.TemporaryDirectory() as folder:
            command = [str(TEGULA), "run", str(self.file), "--output-dir", folder, *self.options]
            for index, name in enumerate(self.declared):
                np.save(f"{folder}/{index}.npy", tensors[name])
                command += ["--input", f"{name}={folder}/{index}.npy"]
            finished = subprocess.run(command, capture_output=True, text=True)
            if finished.returncode != 0:
                raise Failure(f"exit status {finished.returncode}\n{finished.stderr}")
            return {name: np.load(f"{folder}/output_{index}.npy") for index, name in enumerate(self.outputs)}


def worst_error(ours: Tensors, theirs: Tensors) -> float:
    for name, expected in theirs.items():
        if (ours[name].dtype, ours[name].shape) != (expected.dtype, expected.shape):
            raise Failure(f"{name} is {ours[name].dtype} {ours[name].shape}, not {expected.dtype} {expected.shape}")
    return float(np.max([relative_error(ours[name], expected) for name, expected in theirs.items() if expected.size]))


def normal(*shape: int) -> Tensors:
    """Under each name that the exporters give it."""
    values = np.random.default_rng(0).standard_normal(shape, np.float32)
    return dict.fromkeys(["image", "pixel_values", "input_features", "encoder_hidden_states"], values)


def compare(runtimes: Runtimes, *calls: Tensors) -> Row:
    errors = [worst_error(runtimes.ours(inputs), runtimes.theirs(inputs)) for inputs in calls]
    return {"L2 error": float(np.max(errors)), "Allowed": TOLERANCE}


def encode(runtimes: Runtimes) -> Row:
    return compare(runtimes, *(encoder_call(runtimes.declared, *shape).inputs for shape in [(1, 128), (3, 21)]))


def encode_quantised(runtimes: Runtimes) -> Row:
    inputs = encoder_call(runtimes.declared, 1, 128).inputs
    (unquantised,) = open_reference(peers.model_file("minilm"), None).run(None, inputs)
    (ours,), (theirs,) = runtimes.ours(inputs).values(), open_exactly(runtimes.file).run(None, inputs)
    return {"L2 error": relative_error(ours, unquantised), "Allowed": ALLOWANCE * relative_error(theirs, unquantised)}


def classify(runtimes: Runtimes) -> Row:
    return compare(runtimes, normal(2, 3, 224, 224))


def detect(runtimes: Runtimes) -> Row:
    """The right quarter of the image is padding. Optimum's file fixes the mask's size."""
    _, *extents = runtimes.declared.get("pixel_mask", ["batch", 320, 448])
    height, width = (each if isinstance(each, int) else free for each, free in zip(extents, (320, 448), strict=True))
    mask = np.tile(np.arange(width) < width * 3 // 4, (1, height, 1)).astype(np.int64)
    return compare(runtimes, normal(1, 3, 320, 448) | {"pixel_mask": mask})


def listen(runtimes: Runtimes) -> Row:
    return compare(runtimes, normal(1, 80, 3000))


def generate(
    runtimes: Runtimes, run: Callable[[Tensors], Tensors], given: Tensors, prompt: list[int], count: int
) -> Tensors:
    """Takes the likeliest token each time, and keeps the runtime's own cache if the file has one."""
    cache = {
        name: np.zeros((1, int(axes[1]), 0, int(axes[3])), np.float32)
        for name, axes in runtimes.declared.items()
        if name.startswith("past_key_values")
    }
    tokens, cached, logits = list(prompt), 0, []
    for _ in range(count):
        positions = np.arange(cached, len(tokens))
        step = {
            "input_ids": np.array([tokens[cached:]]),
            "attention_mask": np.ones((1, len(tokens)), np.int64),
            "position_ids": positions[None],
            "cache_position": positions,
            "use_cache_branch": np.array([cached > 0]),
        }
        outputs = run(given | step | cache)
        # A merged decoder gives the encoder's keys and values only on its first step.
        renewed = [name for name in cache if cached == 0 or ".encoder." not in name]
        cache |= {name: outputs[name.replace("past_key_values", "present")] for name in renewed}
        cached = len(tokens) if cache else 0
        logits.append(outputs["logits"][0, -1])
        tokens.append(int(logits[-1].argmax()))
    return {"logits": np.stack(logits)} | cache


def decode(runtimes: Runtimes, given: Tensors, prompt: list[int], count: int) -> Row:
    ours, theirs = (generate(runtimes, run, given, prompt, count) for run in (runtimes.ours, runtimes.theirs))
    same = np.count_nonzero(ours["logits"].argmax(1) == theirs["logits"].argmax(1))
    row: Row = {"L2 error": worst_error(ours, theirs), "Allowed": TOLERANCE, "Same tokens": f"{same} of {count}"}
    return row if same == count else row | {"Result": "WRONG"}


def continue_text(runtimes: Runtimes) -> Row:
    tokenizer = Tokenizer.from_file(hf_hub_download("openai-community/gpt2", "tokenizer.json"))
    return decode(runtimes, {}, list(tokenizer.encode(PROMPT).ids), 32)


def transcribe(runtimes: Runtimes) -> Row:
    return decode(runtimes, normal(1, 1500, 384), WHISPER_PROMPT, 6)


@dataclass(frozen=True)
class Case:
    file: Callable[[], Path]
    check: Callable[[Runtimes], Row]


def exported(
    name: str, check: Callable[[Runtimes], Row], repository: str, task: str, part: str = "model"
) -> dict[str, Case]:
    return {
        f"{name}:torchscript": Case(partial(peers.model_file, name), check),
        f"{name}:dynamo": Case(partial(peers.dynamo_file, name), check),
        f"{name}:optimum": Case(partial(peers.optimum_file, repository, task, part), check),
    }


BERT = "google-bert/bert-base-uncased", "feature-extraction"
GPT2 = "openai-community/gpt2", "text-generation-with-past"
WHISPER = "openai/whisper-tiny", "automatic-speech-recognition-with-past"
CASES = {
    "minilm:published": Case(partial(peers.model_file, "minilm"), encode),
    "minilm:quantised": Case(partial(quantised_file, "minilm_published"), encode_quantised),
    **exported("bert_base", encode, *BERT),
    "bert_base:optimised": Case(partial(peers.optimum_file, *BERT, optimised=True), encode),
    **exported("vit_b16", classify, "google/vit-base-patch16-224", "image-classification"),
    **exported("detr", detect, "facebook/detr-resnet-50", "object-detection"),
    **exported("whisper_encoder", listen, *WHISPER, "encoder_model"),
    **exported("whisper_decoder", transcribe, *WHISPER, "decoder_model_merged"),
    **exported("gpt2", continue_text, *GPT2),
    "gpt2:optimised": Case(partial(peers.optimum_file, *GPT2, optimised=True), continue_text),
}


def cases_named(word: str) -> list[str]:
    names = [name for name in CASES if word in (name, *name.split(":"))]
    if not names:
        raise argparse.ArgumentTypeError(f"expected one of {', '.join(CASES)}, or a half of one, got {word!r}")
    return names


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", type=cases_named, help="MODEL, SOURCE or MODEL:SOURCE; else all")
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    files = {name: CASES[name].file() for names in arguments.cases or [CASES] for name in names}
    onnxruntime.set_default_logger_severity(3)  # it lists each of a merged decoder's unused constants
    table = Table("Model", COLUMNS)
    failures = []
    for name, file in files.items():
        try:
            row = CASES[name].check(Runtimes(file, open_reference(file, None), ["--device", arguments.device]))
            row.setdefault("Result", "agrees" if float(row["L2 error"]) < float(row["Allowed"]) else "WRONG")
        except Failure as failure:
            failures.append(f"\n{name}: {failure}")
            row = {"Result": "FAILED"}
        table.add(name, row)
    for text in failures:
        note(text)
    sys.exit(any(row["Result"] != "agrees" for row in table.rows))


if __name__ == "__main__":
    main()
