"""The rows of gpu_torch.py: modules and functions as PyTorch's users write them, on seeded data."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import nn
from torch.nn import functional

BF16 = torch.bfloat16
HEAD_SIZE = 64


@dataclass(frozen=True)
class Row:
    function: Callable[..., torch.Tensor]
    arguments: tuple[torch.Tensor, ...]
    # What a training step differentiates by. With none, the row is inference.
    leaves: list[torch.Tensor] = field(default_factory=list)


def normal(*shape: int, dtype: torch.dtype = BF16) -> torch.Tensor:
    return torch.randn(shape, device="cuda", dtype=dtype)


def split_heads(x: torch.Tensor) -> torch.Tensor:
    return x.unflatten(-1, (-1, HEAD_SIZE)).transpose(1, 2)


def rotate(x: torch.Tensor, angles: torch.Tensor) -> torch.Tensor:
    first, second = x.chunk(2, -1)
    return x * angles.cos() + torch.cat([-second, first], -1) * angles.sin()


class DecoderLayer(nn.Module):  # type: ignore[misc]  # the lint runs without PyTorch
    """Of Llama-3.2-1B's shape, with a KV cache that is written in place."""

    def __init__(self, capacity: int, width: int, inner: int = 8192, kv_heads: int = 8) -> None:
        super().__init__()
        linear = partial(nn.Linear, bias=False)
        self.attention_norm, self.mlp_norm = nn.RMSNorm(width), nn.RMSNorm(width)
        self.q, self.out = linear(width, width), linear(width, width)
        self.k, self.v = linear(width, kv_heads * HEAD_SIZE), linear(width, kv_heads * HEAD_SIZE)
        self.gate, self.up, self.down = linear(width, inner), linear(width, inner), linear(inner, width)
        self.keys = nn.Buffer(torch.randn(1, kv_heads, capacity, HEAD_SIZE))
        self.values = nn.Buffer(torch.randn(1, kv_heads, capacity, HEAD_SIZE))

    def forward(self, x: torch.Tensor, at: torch.Tensor, angles: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        normed = self.attention_norm(x)
        self.keys.index_copy_(2, at, rotate(split_heads(self.k(normed)), angles))
        self.values.index_copy_(2, at, split_heads(self.v(normed)))
        q = rotate(split_heads(self.q(normed)), angles)
        attended = functional.scaled_dot_product_attention(q, self.keys, self.values, mask, enable_gqa=True)
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        normed = self.mlp_norm(x)
        return x + self.down(functional.silu(self.gate(normed)) * self.up(normed))


class Decoder(nn.Module):  # type: ignore[misc]
    def __init__(self, capacity: int, layers: int = 16, width: int = 2048, vocabulary: int = 32000) -> None:
        super().__init__()
        self.embedding, self.head = nn.Embedding(vocabulary, width), nn.Linear(width, vocabulary, bias=False)
        self.layers = nn.ModuleList(DecoderLayer(capacity, width) for _ in range(layers))
        self.angles = nn.Buffer(torch.randn(capacity, HEAD_SIZE))

    def forward(self, ids: torch.Tensor, at: torch.Tensor) -> torch.Tensor:
        x, angles = self.embedding(ids), self.angles[at]
        mask = torch.arange(len(self.angles), device=at.device) <= at[:, None]
        for layer in self.layers:
            x = layer(x, at, angles, mask)
        return self.head(x[:, -1])


def decoder(tokens: int, capacity: int = 1024) -> Row:
    with torch.device("cuda"):
        inputs = torch.randint(32000, (1, tokens)), torch.arange(capacity - tokens, capacity)
        return Row(Decoder(capacity).to(BF16), inputs)


def vision(name: str, batch: int, trains: bool = False, dtype: torch.dtype = BF16) -> Row:
    import torchvision

    options = {"stochastic_depth_prob": 0} if "convnext" in name else {}
    model = torchvision.models.get_model(name, **options).train(trains)
    if "vit" in name:
        nn.init.normal_(model.heads.head.weight, std=0.02)  # it starts as zeros, which would hide any error
    model.to("cuda", dtype, memory_format=torch.channels_last)
    images = normal(batch, 3, 224, 224, dtype=dtype).contiguous(memory_format=torch.channels_last)
    return Row(model, (images,), list(model.parameters()) if trains else [])


def gpt2_step() -> Row:
    import transformers

    config = transformers.GPT2Config(resid_pdrop=0, embd_pdrop=0, attn_pdrop=0, use_cache=False)
    model = transformers.GPT2LMHeadModel(config).to("cuda", BF16)
    tokens = torch.randint(50000, (8, 1024), device="cuda")
    return Row(lambda ids: model(ids, labels=ids).loss, (tokens,), list(model.parameters()))


def timm_model(name: str, batch: int) -> Row:
    import timm

    model = timm.create_model(name).eval().to("cuda", BF16, memory_format=torch.channels_last)
    return Row(model, (normal(batch, 3, 224, 224).contiguous(memory_format=torch.channels_last),))


def roberta(batch: int, tokens: int) -> Row:
    """The sequences are padded to one length, and masked."""
    import transformers

    model = transformers.RobertaModel(transformers.RobertaConfig(), add_pooling_layer=False).eval().to("cuda", BF16)
    ids = torch.randint(3, 30000, (batch, tokens), device="cuda")
    mask = torch.arange(tokens, device="cuda") < torch.randint(tokens // 2, tokens + 1, (batch, 1), device="cuda")
    return Row(lambda *inputs: model(*inputs).last_hidden_state, (ids, mask.long()))


def attention(q: tuple[int, ...], kv: tuple[int, ...] = (), causal: bool = False, trains: bool = False) -> Row:
    """Shapes are batch, heads, tokens and head size."""
    tensors = [normal(*shape).requires_grad_(trains) for shape in (q, kv or q, kv or q)]

    def attend(queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
        return functional.scaled_dot_product_attention(queries, keys, values, is_causal=causal, enable_gqa=bool(kv))

    return Row(attend, tuple(tensors), tensors if trains else [])


def linear(m: int, n: int, k: int, dtype: torch.dtype = BF16) -> Row:
    return Row(nn.Linear(k, n, bias=False, device="cuda", dtype=dtype), (normal(m, k, dtype=dtype),))


def linear_tf32(size: int) -> Row:
    torch.set_float32_matmul_precision("high")
    return linear(size, size, size, torch.float32)


def linear_int8(size: int) -> Row:
    """The product in torchao's and other libraries' quantised layers."""
    rows, weights = torch.randint(-128, 128, (2, size, size), device="cuda", dtype=torch.int8)
    return Row(lambda x: torch._int_mm(x, weights.t()), (rows.clone(),))


ROWS: dict[str, Callable[[], Row]] = {
    "gpt2_step": gpt2_step,
    "resnet50_step": partial(vision, "resnet50", 64, trains=True),
    "decode_1b": partial(decoder, 1),
    "decode_1b_deep": partial(decoder, 1, 4096),
    "prefill_1b": partial(decoder, 1024),
    "resnet50_b1": partial(vision, "resnet50", 1),
    "resnet50_b32": partial(vision, "resnet50", 32),
    "resnet50_f32": partial(vision, "resnet50", 32, dtype=torch.float32),
    "convnext_b32": partial(vision, "convnext_tiny", 32),
    "efficientnet_b32": partial(vision, "efficientnet_b0", 32),
    "vit_b32": partial(vision, "vit_b_16", 32),
    "roberta_b16": partial(roberta, 16, 384),
    "swin_b24": partial(timm_model, "swin_tiny_patch4_window7_224", 24),
    "mobilenetv3_b24": partial(timm_model, "mobilenetv3_large_100", 24),
    "attention": partial(attention, (4, 16, 4096, 128)),
    "attention_causal": partial(attention, (4, 16, 4096, 128), causal=True),
    "attention_64": partial(attention, (4, 32, 4096, 64)),
    "attention_96": partial(attention, (4, 16, 4096, 96)),
    "attention_256": partial(attention, (4, 8, 4096, 256)),
    "attention_step": partial(attention, (4, 16, 2048, 128), causal=True, trains=True),
    "attention_decode": partial(attention, (1, 32, 1, 128), (1, 8, 32768, 128)),
    "linear_1": partial(linear, 1, 14336, 4096),
    "linear_16": partial(linear, 16, 4096, 14336),
    "linear_deep": partial(linear, 256, 256, 65536),
    "linear_odd": partial(linear, 4099, 3001, 2050),
    "linear_f32": partial(linear, 4096, 4096, 4096, torch.float32),
    "linear_tf32": partial(linear_tf32, 4096),
    "linear_int8": partial(linear_int8, 4096),
}
