"""Small models of well-known architectures, the example, and training on two ranks."""

import subprocess
import sys

import pytest
import torch
import torchvision
import transformers
from harness import ROOT
from torch import nn
from torch_harness import DEVICE, Pair, assert_same, fresh_compiler  # noqa: F401
from torch_rank import Model, train

SMALL = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 48}


class First(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, *inputs, **options):
        return self.model(*inputs, **options)[0]


def resnet():
    block = torchvision.models.resnet.BasicBlock(8, 8)
    stem = nn.Conv2d(3, 8, 7, 2, 3, bias=False), nn.BatchNorm2d(8), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)
    return nn.Sequential(*stem, block, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 5)), torch.randn(
        2, 3, 32, 32
    )


def bert():
    mask = torch.arange(9) < torch.tensor([[9], [5]])
    model = transformers.BertModel(transformers.BertConfig(vocab_size=50, **SMALL))
    return First(model), torch.randint(50, (2, 9)), mask.long()


def gpt2():
    config = transformers.GPT2Config(
        vocab_size=50, n_embd=32, n_layer=1, n_head=2, use_cache=False, bos_token_id=0, eos_token_id=0
    )
    return First(transformers.GPT2LMHeadModel(config)), torch.randint(50, (2, 9))


def vit():
    return torchvision.models.VisionTransformer(16, 4, 1, 2, 32, 48, num_classes=5).apply(shake), torch.randn(
        2, 3, 16, 16
    )


def encoder():
    layer = nn.TransformerEncoderLayer(16, 2, 24, activation="gelu", batch_first=True, norm_first=True)
    return layer.apply(shake), torch.randn(2, 9, 16), None, torch.arange(9) >= torch.tensor([[9], [5]])


def shake(module):
    for each in module.parameters(recurse=False):
        nn.init.normal_(each, std=0.2)


@pytest.mark.parametrize("make", [resnet, bert, gpt2, vit, encoder])
@pytest.mark.parametrize("freeze", [False, True])
def test_inference_is_one_partition(make, freeze):
    model, *inputs = make()
    with torch.no_grad():
        (report,) = Pair(model.eval(), options={"freeze": freeze}).check(*inputs)
    assert len(report.explain()) == 1


def test_a_transformer_trains_with_eagers_dropout():
    model, *inputs = bert()
    reports = Pair(model, tolerance=1e-4).check(*inputs, kept=["tegula.dropout_mask"])
    assert DEVICE != "cpu" or [len(report.explain()) for report in reports] == [1, 1]


def test_the_example_reaches_eagers_accuracy():
    printed = subprocess.check_output([sys.executable, ROOT / "examples" / "digits.py"], text=True)
    assert float(printed.split(": ")[1].split("%")[0]) > 92


def test_two_ranks_learn_what_one_does_from_both_their_data(tmp_path):
    command = [sys.executable, ROOT / "tests" / "python" / "torch_rank.py", tmp_path]
    model = Model().cpu()
    batches = torch.randn(3, 2, 5, 8, device="cpu")
    torch.save((model.state_dict(), batches), tmp_path / "work.pt")
    ranks = [subprocess.Popen([*command, str(rank)]) for rank in range(2)]
    try:
        assert [rank.wait(240) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    expected = train(model, batches)
    for rank in range(2):
        assert_same(torch.load(tmp_path / f"{rank}.pt"), expected)
