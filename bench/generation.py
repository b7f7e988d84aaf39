"""A language model reads a prompt and generates tokens, against ONNX Runtime GenAI."""

import sys
from functools import partial
from itertools import islice
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from scipy.special import log_softmax
from tokenizers import Tokenizer

import peers
from checking import Array
from job import new_job
from method import BUILD, ROOT, Method, Work
from table import ERROR, RATIO, SHARE, TIME, WHOLE, Row, Table
from time_generation import Generate, open_reference, open_tegula, prompt_of

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"

COLUMNS = {
    "Decode, tokens/s": WHOLE,
    "GenAI decode": WHOLE,
    "Decode speed": RATIO,
    "Of read limit": SHARE,
    "Prefill, tokens/s": WHOLE,
    "GenAI prefill": WHOLE,
    "Prefill speed": RATIO,
    "Peak, MB": WHOLE,
    "GenAI peak": WHOLE,
    "L2 error": ERROR,
}
# Of the text whose perplexity is measured: the tokens of the prompt, and those that are then predicted.
CONTEXT, PREDICTED = 256, 768
OVER_BASELINE = {"Decode over baseline": RATIO, "Prefill over baseline": RATIO}


def model_folder(kind: str) -> Path:
    """`kind` is smollm2 or llama1b, and then the builder's name for the precision."""
    model, precision = kind.split("_")
    python = peers.exporter_python("genai")
    source: tuple[object, ...] = "-m", REPOSITORY
    if model == "llama1b":
        source = "-i", peers.exported_folder("seeded-llama", python, ROOT / "bench" / "seeded_llama.py")
    # PyTorch goes first. GenAI would load the system's libstdc++, which is too old for conda-forge's packages.
    program = "import runpy, torch; runpy.run_module('onnxruntime_genai.models.builder', run_name='__main__')"
    options = "--cache_dir", peers.MODELS / "genai-downloads", "--extra_options", "prune_lm_head=true", "hf_token=false"
    return peers.exported_folder(
        f"genai-{kind}", python, "-c", program, *source, "-p", precision, "-e", "cpu", *options, "-o"
    )


def print_generation(work: list[Work], method: Method) -> None:
    table = Table("Model and prompt", COLUMNS | (OVER_BASELINE if method.baseline else {}))
    script = ROOT / "bench" / "time_generation.py"
    for each in work:
        folder = model_folder(each.kind)
        with new_job(method) as job:
            # The reference runs here, so that it adds to no contestant's memory.
            expected = job.folder / "logits.npy"
            np.save(expected, next(open_reference(folder)(prompt_of(*each.shape))))
            start = partial(job.python, script, folder, *each.shape, method.threads, expected)
            others = [partial(start, "tegula", build=method.baseline)] if method.baseline else []
            ours, theirs, *baseline = method.alternate(partial(start, "tegula"), partial(start, "genai"), *others)
        row: Row = {
            "Decode, tokens/s": ours["decode"],
            "GenAI decode": theirs["decode"],
            "Decode speed": ours["decode"] / theirs["decode"],
            "Prefill, tokens/s": ours["prefill"],
            "GenAI prefill": theirs["prefill"],
            "Prefill speed": ours["prefill"] / theirs["prefill"],
            "Peak, MB": ours["peak_mb"],
            "GenAI peak": theirs["peak_mb"],
            "L2 error": ours["error"],
        }
        if each.kind.endswith("int4"):  # the only files all of which is read in a step, as it lies
            row["Of read limit"] = (
                method.limits.reading_ms((folder / "model.onnx.data").stat().st_size) * ours["decode"] / 1000
            )
        for earlier in baseline:
            row |= {f"{phase.title()} over baseline": ours[phase] / earlier[phase] for phase in ("decode", "prefill")}
        table.add(str(each), row)
    table.add_geometric_means("Decode speed", "Prefill speed", *OVER_BASELINE)


def print_torch_generation(work: list[Work], method: Method) -> None:
    """Of transformers' generate(), with the cache that each kind's name ends in."""
    backends = {"Tegula": "tegula", "Eager": "eager", "Inductor": "inductor"}
    columns = {f"{name}, s": TIME for name in backends} | {"Speed": RATIO, "Memory over eager": RATIO}
    table = Table("Cache and prompt", columns | {"First call, s": WHOLE, "Inductor's first": WHOLE})
    script = ROOT / "bench" / "time_torch_generation.py"
    for each in work:
        with new_job(method) as job:
            start = partial(job.python, script, each.kind.split("_")[-1], *each.shape, method.threads)
            ours, eager, inductor = method.alternate(*(partial(start, backend) for backend in backends.values()))
        if ours["tokens"] != eager["tokens"]:
            sys.exit(f"{each}: Tegula's tokens differ from eager mode's")
        row: Row = {f"{name}, s": own["seconds"] for name, own in zip(backends, (ours, eager, inductor), strict=True)}
        row |= {
            "Speed": min(eager["seconds"], inductor["seconds"]) / ours["seconds"],
            "Memory over eager": ours["peak_mb"] / eager["peak_mb"],
            "First call, s": ours["first"],
            "Inductor's first": inductor["first"],
        }
        table.add(str(each), row)


def perplexity(generate: Generate, text: Array) -> float:
    steps = zip(islice(generate(text[:CONTEXT]), PREDICTED), text[CONTEXT:], strict=True)
    return float(np.exp(-np.mean([log_softmax(logits)[token] for logits, token in steps])))


def print_perplexity(work: list[Work], method: Method) -> None:
    """On the chapter of Python's manual about assignment, which every Python has."""
    sys.path.append(str(BUILD / "python"))
    table = Table("Model", {"Perplexity": "{:.3f}", "ONNX Runtime": "{:.3f}", "Ratio": "{:.4f}"})
    for each in work:
        folder = model_folder(each.kind.removeprefix("perplexity_"))
        tokens = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(topics["assignment"]).ids
        text = np.array(tokens[: CONTEXT + PREDICTED])
        ours = perplexity(open_tegula(folder, method.threads, text), text)
        theirs = perplexity(open_reference(folder, text), text)
        table.add(str(each), {"Perplexity": ours, "ONNX Runtime": theirs, "Ratio": ours / theirs})
