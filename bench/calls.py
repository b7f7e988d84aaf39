"""Seeded inputs for whole models."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx

from checking import Tensors

Shape = tuple[int, ...]
Declared = dict[str, list[int | str]]

# Decoding is timed from this many tokens below the cache's length to as many above.
DECODING_REACH = 8


@dataclass(frozen=True)
class Call:
    inputs: Tensors
    # Further inputs, each with the output of the same runtime's previous call that it takes.
    carried: dict[str, str] = field(default_factory=dict)
    timed: bool = True


def declared_inputs(model: Path) -> Declared:
    inputs = onnx.load(model).graph.input
    return {
        each.name: [axis.dim_param or axis.dim_value for axis in each.type.tensor_type.shape.dim] for each in inputs
    }


def cache_shapes(declared: Declared, batch: int, cached: int) -> dict[str, Shape]:
    caches = {name: axes for name, axes in declared.items() if name.startswith("past_key_values")}
    return {name: (batch, int(heads), cached, int(size)) for name, (_, heads, _, size) in caches.items()}


def encoder_call(declared: Declared, batch: int, longest: int) -> Call:
    """All sequences but the first end in padding."""
    random = np.random.default_rng(longest)
    lengths = np.append(longest, random.integers((longest + 1) // 2, longest, batch - 1, endpoint=True))
    mask = (np.arange(longest) < lengths[:, None]).astype(np.int64)
    ids = random.integers(1000, 30000, mask.shape) * mask
    inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
    return Call({name: inputs[name] for name in declared})


def decoder_calls(declared: Declared, batch: int, cached: int) -> list[Call]:
    """A prompt, then one token at a time. As in real decoding, each cache is used once."""
    reach = min(DECODING_REACH, cached - 1)
    ids = np.random.default_rng(0).integers(1000, 30000, (batch, cached + reach + 1))

    def tokens(start: int, end: int) -> Tensors:
        positions = np.tile(np.arange(start, end), (batch, 1))
        mask = np.ones((batch, end), np.int64)
        return {"input_ids": ids[:, start:end].copy(), "attention_mask": mask, "position_ids": positions}

    empty = {name: np.zeros(shape, np.float32) for name, shape in cache_shapes(declared, batch, 0).items()}
    carried = {name: name.replace("past_key_values", "present") for name in empty}
    steps = [Call(tokens(at, at + 1), carried) for at in range(cached - reach, cached + reach + 1)]
    return [Call(tokens(0, cached - reach) | empty, timed=False), *steps]


def model_calls(declared: Declared, shape: Shape) -> list[Call]:
    if "image" in declared:
        return [Call({"image": np.random.default_rng(0).standard_normal(shape, np.float32)})]
    return decoder_calls(declared, *shape) if cache_shapes(declared, 1, 0) else [encoder_call(declared, *shape)]


def input_shapes(declared: Declared, shape: Shape) -> dict[str, Shape]:
    """Of the middle one of the timed calls."""
    timed = [call for call in model_calls(declared, shape) if call.timed]
    given = {name: array.shape for name, array in timed[len(timed) // 2].inputs.items()}
    return given | cache_shapes(declared, shape[0], shape[1])
