"""export.py NAME FILE writes one benchmark model as ONNX. It runs in the peers' environment, which has PyTorch."""

import sys
from collections.abc import Callable
from pathlib import Path

import timm
import torch
import torchvision
import transformers

OPSET = 17


def export_classifier(model: torch.nn.Module, file: Path) -> None:
    torch.onnx.export(
        model.eval(),
        (torch.randn(1, 3, 224, 224),),
        file,
        input_names=["image"],
        output_names=["logits"],
        dynamic_axes={"image": {0: "batch"}, "logits": {0: "batch"}},
        opset_version=OPSET,
        dynamo=False,
    )


def seeded_mobilenet() -> torch.nn.Module:
    """With the default statistics of 0 and 1 the signal dies out, and any runtime would agree with any other."""
    model = torchvision.models.mobilenet_v2().train()
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
            torch.nn.init.uniform_(layer.weight, 0.5, 1.5)
            torch.nn.init.normal_(layer.bias, 0.5, 0.25)
    model(torch.randn(8, 3, 224, 224))
    return model


class HiddenStates(torch.nn.Module):  # type: ignore[misc]  # the lint runs without PyTorch
    def __init__(self, encoder: torch.nn.Module) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, ids: torch.Tensor, mask: torch.Tensor, types: torch.Tensor) -> torch.Tensor:
        return self.encoder(input_ids=ids, attention_mask=mask, token_type_ids=types).last_hidden_state


def export_bert(file: Path) -> None:
    encoder = transformers.AutoModel.from_pretrained("google-bert/bert-base-uncased", attn_implementation="eager")
    names = ["input_ids", "attention_mask", "token_type_ids"]
    mask = torch.ones(2, 16, dtype=torch.int64)
    mask[1, 9:] = 0  # with nothing masked, the trace could leave the mask out
    torch.onnx.export(
        HiddenStates(encoder).eval(),
        (torch.randint(1000, (2, 16)), mask, torch.zeros_like(mask)),
        file,
        input_names=names,
        output_names=["last_hidden_state"],
        dynamic_axes={name: {0: "batch", 1: "sequence"} for name in [*names, "last_hidden_state"]},
        opset_version=OPSET,
        dynamo=False,
    )


EXPORTERS: dict[str, Callable[[Path], None]] = {
    "resnet18": lambda file: export_classifier(timm.create_model("resnet18.a1_in1k", pretrained=True), file),
    "resnet50": lambda file: export_classifier(timm.create_model("resnet50.a1_in1k", pretrained=True), file),
    "mobilenetv2": lambda file: export_classifier(seeded_mobilenet(), file),
    "bert_base": export_bert,
}


def main(name: str, file: Path) -> None:
    torch.manual_seed(0)
    partial = file.with_suffix(".partial")
    with torch.no_grad():
        EXPORTERS[name](partial)
    partial.rename(file)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
