"""A language model reads a prompt and generates tokens, against ONNX Runtime GenAI."""

from functools import partial
from pathlib import Path

import peers
from job import new_job
from method import ROOT, Method, Work
from table import ERROR, RATIO, WHOLE, Row, Table

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"

COLUMNS = {
    "Decode, tokens/s": WHOLE,
    "GenAI decode": WHOLE,
    "Decode speed": RATIO,
    "Prefill, tokens/s": WHOLE,
    "GenAI prefill": WHOLE,
    "Prefill speed": RATIO,
    "L2 error": ERROR,
}
OVER_BASELINE = {"Decode over baseline": RATIO, "Prefill over baseline": RATIO}


def model_folder(kind: str) -> Path:
    """`kind` ends in the builder's name for the precision. The embeddings are not shared with the last layer."""
    precision = kind.removeprefix("smollm2_")
    # PyTorch goes first. GenAI would load the system's libstdc++, which is too old for conda-forge's packages.
    program = "import runpy, torch; runpy.run_module('onnxruntime_genai.models.builder', run_name='__main__')"
    builder = peers.exporter_python("genai"), "-c", program
    options = "--extra_options", "prune_lm_head=true", "shared_embeddings=false", "hf_token=false"
    cache = "--cache_dir", peers.MODELS / "genai-downloads"
    return peers.exported_folder(kind, *builder, "-m", REPOSITORY, "-p", precision, "-e", "cpu", *cache, *options, "-o")


def print_generation(work: list[Work], method: Method) -> None:
    table = Table("Model and prompt", COLUMNS | (OVER_BASELINE if method.baseline else {}))
    for each in work:
        with new_job(method) as job:
            script = ROOT / "bench" / "time_generation.py"
            start = partial(job.python, script, model_folder(each.kind), *each.shape, method.threads)
            others = [partial(start, "tegula", build=method.baseline)] if method.baseline else []
            ours, theirs, *baseline = method.alternate(partial(start, "tegula"), partial(start, "genai"), *others)
        row: Row = {
            "Decode, tokens/s": ours["decode"],
            "GenAI decode": theirs["decode"],
            "Decode speed": ours["decode"] / theirs["decode"],
            "Prefill, tokens/s": ours["prefill"],
            "GenAI prefill": theirs["prefill"],
            "Prefill speed": ours["prefill"] / theirs["prefill"],
            "L2 error": ours["error"],
        }
        for earlier in baseline:
            row |= {f"{phase.title()} over baseline": ours[phase] / earlier[phase] for phase in ("decode", "prefill")}
        table.add(str(each), row)
    table.add_geometric_means("Decode speed", "Prefill speed", *OVER_BASELINE)
