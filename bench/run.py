"""Measures Tegula beside its peers and prints a table for each suite. docs/reference/benchmarks.md gives the method."""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # before NumPy starts a pool that would spin beside the contestants
os.environ["TEGULA_TUNING_FILE"] = ""  # the figures are the cost model's, and the user's records stay as they are

import argparse
import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import applications
import peers
import single_operators
from against_onednn import print_blocks, print_linear
from against_onnxruntime import print_applications, print_operators
from aot import print_libraries
from generation import model_folder, print_generation, print_perplexity, print_torch_generation
from low_precision import print_bf16_models, print_int8_blocks, print_int8_models
from many_cores import print_many_cores
from method import TEGULA, Method, Work, execute
from models import print_models
from overheads import print_crowded, print_growth, print_stalls
from profiled import print_profiled
from pytorch import print_inference, print_training
from quantise import original_of, quantised_file
from regret import print_regret
from scalars import print_scalars
from scaling import print_depth, print_lengths, print_serving
from simulated import print_simulated
from sweep import OPERATORS, print_sweep


@dataclass(frozen=True)
class Suite:
    report: Callable[[list[Work], Method], None]
    usual: str = ""  # its rows, if others may be asked for
    by_default: bool = True

    @property
    def work(self) -> list[Work]:
        return [Work.parse(word) for word in self.usual.split()]


IMAGE = "1x3x224x224"
MODELS = (
    f"resnet18:{IMAGE} resnet50:{IMAGE} mobilenetv2:{IMAGE} vit_b16:{IMAGE} minilm:1x128 bert_base:1x128 gpt2:1x128"
)
OTHERS = f"squeezenet:{IMAGE} googlenet:{IMAGE} efficientnet_b0:{IMAGE} distilbert:4x96 llama:1x256"
PRODUCTS = "1024x1024x1024 128x3072x768 128x768x3072 197x1000x333 32x512x256 64x64x64 1x4096x4096"
WIDTHS = "13x512x256x128 479x1024x1024x512x256x1"
HEADS = "128x8x96 128x12x64 384x8x128 512x16x64"

QUANTISED = (
    f"minilm_dynamic:1x128 minilm_published:1x128 bert_base_dynamic:1x128 resnet50_qdq:{IMAGE} resnet50_qlinear:{IMAGE}"
)
MATMULS = " ".join(f"matmul:{shape}" for shape in PRODUCTS.split())
MLPS = " ".join(f"mlp:{rows}x{each}" for each in WIDTHS.split() for rows in (32, 128, 512))
ATTENTIONS = " ".join(f"attention:32x{shape}" for shape in HEADS.split())

TORCH = f"torch_resnet18:{IMAGE} torch_bert_base:1x128 torch_vit_b16:{IMAGE} torch_gpt2:1x128"
TRAINING = "train_mlp:512x479x1024x1024x512x256x1 train_bert:8x128 train_bottleneck:8x56x256x64"

GENERATION = " ".join(f"smollm2_{bits}:{prompt}" for bits in ("int4", "int8", "fp32") for prompt in (128, 1024))

SUITES = {
    "models": Suite(print_models, MODELS),
    "others": Suite(print_models, OTHERS, by_default=False),
    "applications": Suite(print_applications, " ".join(applications.CASES)),
    "operators": Suite(print_operators, " ".join(f"op_{name}" for name in single_operators.CASES)),
    "sweep": Suite(print_sweep, " ".join(f"sweep_{name}" for name in OPERATORS), by_default=False),
    "generation": Suite(print_generation, GENERATION),
    "generation_1b": Suite(print_generation, GENERATION.replace("smollm2", "llama1b"), by_default=False),
    "torch_generation": Suite(print_torch_generation, "generate_dynamic:128 generate_static:128", by_default=False),
    "perplexity": Suite(print_perplexity, "perplexity_smollm2_int4 perplexity_smollm2_int8", by_default=False),
    "matmul": Suite(print_blocks, MATMULS),
    "mlp": Suite(print_blocks, MLPS),
    "attention": Suite(print_blocks, ATTENTIONS),
    "conv": Suite(print_blocks, "bottleneck:56x256x64 bottleneck:14x1024x256 inverted:56x24x144"),
    "models_int8": Suite(print_int8_models, QUANTISED),
    "matmul_int8": Suite(print_int8_blocks, MATMULS.replace(":", "_int8:")),
    "mlp_int8": Suite(print_int8_blocks, MLPS.replace(":", "_int8:")),
    "attention_int8": Suite(print_int8_blocks, ATTENTIONS.replace(":", "_int8:")),
    "models_bf16": Suite(print_bf16_models, MODELS.replace(":", "_bf16:")),
    "torch": Suite(print_inference, TORCH),
    "training": Suite(print_training, TRAINING),
    "training_bf16": Suite(print_training, TRAINING.replace(":", "_bf16:")),
    "training_dropout": Suite(print_training, "train_bert_dropout:8x128", by_default=False),
    "linear": Suite(print_linear, "linear:1024x1024x1024"),
    "lengths": Suite(lambda _, method: print_lengths(method)),
    "serving": Suite(lambda _, method: print_serving(method)),
    "stalls": Suite(lambda _, method: print_stalls(method), by_default=False),
    "crowded": Suite(lambda _, method: print_crowded(method), by_default=False),
    "many_cores": Suite(
        print_many_cores, f"cores_resnet50:{IMAGE} cores_bert_base:1x128 cores_llama1b_int4:900", by_default=False
    ),
    "growth": Suite(lambda _, method: print_growth(method), by_default=False),
    "depth": Suite(print_depth, "depth:100"),
    "regret": Suite(print_regret, MODELS),
    "profiled": Suite(print_profiled, f"profiled_resnet50:{IMAGE}"),
    "scalar": Suite(lambda _, method: print_scalars(method)),
    "aot": Suite(lambda _, method: print_libraries(method)),
    "sim": Suite(lambda _, method: print_simulated(), by_default=False),
}


def parse_word(word: str) -> tuple[str, list[Work]]:
    """The suite, and the rows of it, that SUITE, KIND, KIND:SHAPE or regret:MODEL[:SHAPE] asks for."""
    if word in SUITES:
        return word, SUITES[word].work
    kind, _, shape = word.partition(":")
    if kind == "regret":
        suite, work = parse_word(shape)
        if SUITES[suite].report != print_models:
            raise argparse.ArgumentTypeError(f"expected a model after regret:, got {shape!r}")
        return kind, work
    known = [(name, each) for name, suite in SUITES.items() for each in suite.work if name != "regret"]
    usual = [each for _, each in known if each.kind == kind]
    if not usual:
        words = dict.fromkeys([*SUITES, *(each.kind for _, each in known)])
        raise argparse.ArgumentTypeError(f"expected one of {', '.join(words)}, got {kind!r}")
    if shape and not usual[0].shape:
        raise argparse.ArgumentTypeError(f"{kind} takes no shape")
    more_extents = "2," if "mlp" in kind else len(usual[0].shape) - 1
    if shape and not re.fullmatch(rf"[1-9][0-9]*(x[1-9][0-9]*){{{more_extents}}}", shape):
        raise argparse.ArgumentTypeError(f"expected a shape as in {usual[0]}, got {shape!r}")
    return next(name for name, each in known if each.kind == kind), [Work.parse(word)] if shape else usual


def fetch(chosen: dict[str, list[Work]]) -> None:
    """Comes first, so that the tables are measured in one stretch."""
    for name, work in chosen.items():
        report = SUITES[name].report
        if report in (print_blocks, print_int8_blocks):
            peers.install()
        if report in (print_models, print_int8_models, print_generation):
            peers.install_wheels()
        for each in work:
            if report in (print_models, print_regret):
                peers.model_file(each.kind)
            if report in (print_int8_models, print_bf16_models):
                peers.model_file(original_of(each.kind))
            if report == print_int8_models:
                quantised_file(each.kind)
            if report == print_applications:
                applications.CASES[each.kind]()
            if report == print_generation:
                model_folder(each.kind)


def print_setting(method: Method) -> None:
    (cpu,) = json.loads(execute(TEGULA, "devices", "--device", "cpu", "--json"))
    print(f"Machine: {cpu['description']}.")
    print(f"Threads used: {method.threads}; rounds: {method.rounds}.")
    limits = method.limits
    print(f"Multiply-add peak {limits.gigaflops:.0f} GFLOP/s; reads {limits.gigabytes_per_second:.0f} GB/s.")
    print(f"Peers: {', '.join(f'{name} {version}' for name, version in peers.versions().items())}.")
    print("Speed is the peer's time over Tegula's.", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "work", nargs="*", type=parse_word, help=f"one of {', '.join(SUITES)}; or a row, as KIND or KIND:SHAPE"
    )
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--baseline", type=Path, help="another build folder, for the applications, operators and generation suites"
    )
    arguments = parser.parse_args()
    if min(arguments.threads, arguments.rounds) < 1:
        parser.error("--threads and --rounds must be at least 1")
    chosen: dict[str, list[Work]] = {}
    for name, work in arguments.work or [parse_word(name) for name, suite in SUITES.items() if suite.by_default]:
        chosen.setdefault(name, []).extend(work)
    method = Method(arguments.threads, arguments.rounds, arguments.baseline)
    fetch(chosen)
    if list(chosen) != ["sim"]:
        print_setting(method)
    for name, work in chosen.items():
        print(f"\n## {name}")
        SUITES[name].report(work, method)


if __name__ == "__main__":
    main()
