"""The PyTorch suites' modules and inputs, all seeded."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch
from torch import nn

Shape = tuple[int, ...]
Work = tuple[nn.Module, tuple[torch.Tensor, ...]]


def resnet18(shape: Shape) -> Work:
    import torchvision

    model = torchvision.models.resnet18()
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():
        model(torch.randn(4, *shape[1:]))  # fits the statistics to the weights
    return model, (torch.randn(shape),)


def vit_b16(shape: Shape) -> Work:
    from transformers import ViTConfig, ViTForImageClassification

    return ViTForImageClassification(ViTConfig(num_labels=1000)), (torch.randn(shape),)


def bert_base(shape: Shape) -> Work:
    from transformers import BertConfig, BertModel

    return BertModel(BertConfig()), (torch.randint(30522, shape), torch.ones(shape, dtype=torch.int64))


def gpt2(shape: Shape) -> Work:
    from transformers import GPT2Config, GPT2LMHeadModel

    return GPT2LMHeadModel(GPT2Config(use_cache=False)), (torch.randint(50257, shape),)


def mlp(shape: Shape) -> Work:
    batch, *widths = shape
    model = nn.Sequential(*(each for pair in pairwise(widths) for each in (nn.Linear(*pair), nn.ReLU())))
    nn.init.ones_(model[-2].bias)  # or else the last ReLU may pass no gradient at all
    return model, (torch.randn(batch, widths[0]),)


def bert_layer(shape: Shape, dropout: float = 0.0) -> Work:
    from transformers.models.bert.modeling_bert import BertConfig, BertLayer

    config = BertConfig(hidden_dropout_prob=dropout, attention_probs_dropout_prob=dropout, attn_implementation="sdpa")
    return BertLayer(config), (torch.randn(*shape, config.hidden_size, requires_grad=True),)


def bottleneck(shape: Shape) -> Work:
    from torchvision.models.resnet import Bottleneck

    batch, side, channels, inner = shape
    return Bottleneck(channels, inner), (torch.randn(batch, channels, side, side, requires_grad=True),)


MAKERS: dict[str, Callable[[Shape], Work]] = {
    "torch_resnet18": resnet18,
    "torch_vit_b16": vit_b16,
    "torch_bert_base": bert_base,
    "torch_gpt2": gpt2,
    "train_mlp": mlp,
    "train_bert": bert_layer,
    "train_bert_dropout": lambda shape: bert_layer(shape, 0.1),
    "train_bottleneck": bottleneck,
}


def first(result: Any) -> torch.Tensor:
    return result if isinstance(result, torch.Tensor) else result[0]


class Inference:
    def __init__(self, model: nn.Module, inputs: tuple[torch.Tensor, ...]) -> None:
        self.function, self.inputs = model.eval(), inputs

    def result(self, function: Callable[..., Any]) -> torch.Tensor:
        with torch.no_grad():
            return first(function(*self.inputs))

    step = result


class Training:
    """The module and its loss are compiled, and the optimiser is not."""

    def __init__(self, model: nn.Module, inputs: tuple[torch.Tensor, ...]) -> None:
        self.model, self.inputs = model.train(), inputs
        self.leaves = [*model.parameters(), *(each for each in inputs if each.requires_grad)]
        self.optimiser = torch.optim.SGD(model.parameters(), lr=1e-3)
        with torch.no_grad():
            self.target = torch.randn(first(model(*inputs)).shape)

    def function(self, *inputs: torch.Tensor) -> torch.Tensor:
        return nn.functional.mse_loss(first(self.model(*inputs)), self.target)

    def differentiate(self, function: Callable[..., Any]) -> None:
        for leaf in self.leaves:
            leaf.grad = None
        function(*self.inputs).backward()

    def result(self, function: Callable[..., Any]) -> torch.Tensor:
        """All the gradients."""
        torch.manual_seed(1)
        self.differentiate(function)
        return torch.cat([leaf.grad.flatten() for leaf in self.leaves])

    def step(self, function: Callable[..., Any]) -> None:
        self.differentiate(function)
        self.optimiser.step()


def make(kind: str, shape: Shape) -> Inference | Training:
    torch.manual_seed(0)
    return (Training if kind.startswith("train") else Inference)(*MAKERS[kind](shape))
