"""Writes one model as ONNX. It runs in the peers' environment, which has PyTorch.

export.py NAME FILE               with the TorchScript exporter
export.py --dynamo NAME FOLDER    with the other, as model.onnx and its weights
"""

import itertools
import sys
from collections.abc import Callable
from pathlib import Path

import timm
import torch
import torchvision
import transformers

DYNAMO = "--dynamo" in sys.argv

Axes = dict[int, str]
BATCH = {0: "batch"}
TOKENS = {0: "batch", 1: "sequence"}


class Call(torch.nn.Module):  # type: ignore[misc]  # the lint runs without PyTorch
    """A model behind a function of plain tensors, which is all that the exporter takes."""

    def __init__(self, model: torch.nn.Module, function: Callable[..., object]) -> None:
        super().__init__()
        self.model = model
        self.function = function

    def forward(self, *inputs: torch.Tensor) -> object:
        return self.function(*inputs)


def export(
    model: torch.nn.Module, inputs: dict[str, tuple[torch.Tensor, Axes]], outputs: dict[str, Axes], file: Path
) -> None:
    settings: dict[str, object]
    if DYNAMO:
        settings = {"dynamic_shapes": (tuple(axes for _, axes in inputs.values()),)}
        model = Call(model, model)  # so that all models take their inputs as one tuple
    else:
        settings = {"dynamic_axes": {name: axes for name, (_, axes) in inputs.items()} | outputs, "opset_version": 17}
    torch.onnx.export(
        model.eval(),
        tuple(example for example, _ in inputs.values()),
        file,
        input_names=list(inputs),
        output_names=list(outputs),
        dynamo=DYNAMO,
        **settings,
    )


def export_classifier(model: torch.nn.Module, file: Path, axes: Axes = BATCH) -> None:
    export(model, {"image": (torch.randn(2, 3, 224, 224), axes)}, {"logits": axes}, file)


def export_vit(name: str, file: Path) -> None:
    model = transformers.AutoModelForImageClassification.from_pretrained(name)
    export_classifier(Call(model, lambda image: model(image).logits), file)


def fitted(model: torch.nn.Module, images: torch.Tensor) -> torch.nn.Module:
    """With the default statistics of 0 and 1 the signal dies out, and any runtime would agree with any other."""
    for layer in model.eval().modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.train().momentum = 1.0
            torch.nn.init.uniform_(layer.weight, 0.5, 1.5)
            torch.nn.init.normal_(layer.bias, 0.5, 0.25)
    model(images)
    return model


def seeded(name: str) -> torch.nn.Module:
    return fitted(torchvision.models.get_model(name), torch.randn(8, 3, 224, 224))


def export_detector(name: str, file: Path, **options: float) -> None:
    """With its post-processing. Scores come first: they are sorted, so they barely change where two boxes swap."""
    model = fitted(torchvision.models.get_model(name, weights_backbone=None, **options), torch.rand(4, 3, 320, 320))
    parts = ("scores", "boxes", "labels")

    def detect(image: torch.Tensor) -> object:
        (found,) = model([image])
        return tuple(found[part] for part in parts)

    export(Call(model, detect), {"image": (torch.rand(3, 320, 320), {})}, {p: {0: "count"} for p in parts}, file)


def export_unet(file: Path) -> None:
    nn, widths = torch.nn, (32, 64, 128, 256)

    def stage(inputs: int, outputs: int) -> torch.nn.Module:
        convolutions = (nn.Conv2d(each, outputs, 3, padding=1) for each in (inputs, outputs))
        return nn.Sequential(*(nn.Sequential(each, nn.BatchNorm2d(outputs), nn.ReLU()) for each in convolutions))

    down = nn.ModuleList(stage(*pair) for pair in itertools.pairwise((3, *widths)))
    enlarge = nn.ModuleList(nn.ConvTranspose2d(2 * width, width, 2, 2) for width in widths[-2::-1])
    up = nn.ModuleList(stage(2 * width, width) for width in widths[-2::-1])
    head = nn.Conv2d(widths[0], 2, 1)

    def segment(image: torch.Tensor) -> torch.Tensor:
        skipped = [down[0](image)]
        for layer in down[1:]:
            skipped.append(layer(nn.functional.max_pool2d(skipped[-1], 2)))
        x = skipped.pop()
        for larger, layer in zip(enlarge, up, strict=True):
            x = layer(torch.cat([skipped.pop(), larger(x)], 1))
        return head(x)

    model = Call(nn.ModuleList([down, enlarge, up, head]), segment)
    export_classifier(fitted(model, torch.randn(2, 3, 128, 128)), file, {0: "batch", 2: "height", 3: "width"})


def export_recurrent(kind: Callable[..., torch.nn.Module], file: Path) -> None:
    model, steps = kind(512, 512, num_layers=2), {0: "steps"}
    export(Call(model, lambda x: model(x)[0]), {"sequence": (torch.randn(9, 1, 512), steps)}, {"states": steps}, file)


def export_wav2vec2(file: Path) -> None:
    model = transformers.Wav2Vec2ForCTC.from_pretrained("facebook/wav2vec2-base-960h")
    inputs = {"input_values": (torch.randn(2, 16000), {0: "batch", 1: "samples"})}
    export(Call(model, lambda samples: model(samples).logits), inputs, {"logits": {0: "batch", 1: "frames"}}, file)


def padded_mask(tokens: int) -> torch.Tensor:
    """With nothing masked, the trace could leave the mask out."""
    mask = torch.ones(2, tokens, dtype=torch.int64)
    mask[1, -2:] = 0
    return mask


def export_encoder(model: torch.nn.Module, file: Path) -> None:
    mask = padded_mask(16)
    examples = {"input_ids": torch.randint(1000, mask.shape), "attention_mask": mask}
    if hasattr(model.config, "type_vocab_size"):
        examples["token_type_ids"] = torch.zeros_like(mask)
    call = Call(model, lambda *inputs: model(**dict(zip(examples, inputs, strict=True))).last_hidden_state)
    export(call, {name: (example, TOKENS) for name, example in examples.items()}, {"last_hidden_state": TOKENS}, file)


def export_decoder(model: torch.nn.Module, file: Path) -> None:
    """With Optimum's names: any number of new tokens after any number of cached ones."""

    def step(ids: torch.Tensor, mask: torch.Tensor, positions: torch.Tensor, *past: torch.Tensor) -> object:
        cache = transformers.DynamicCache(config=model.config)
        for layer, keys, values in zip(cache.layers, past[::2], past[1::2], strict=True):
            layer.lazy_initialization(keys, values)
            layer.keys, layer.values = keys, values
        logits = model(input_ids=ids, attention_mask=mask, position_ids=positions, past_key_values=cache).logits
        return logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))

    config = model.config
    heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
    shape = (2, heads, 7, config.hidden_size // config.num_attention_heads)
    parts = [f"{layer}.{part}" for layer in range(config.num_hidden_layers) for part in ("key", "value")]
    inputs = {
        "input_ids": (torch.randint(1000, (2, 5)), TOKENS),
        "attention_mask": (padded_mask(12), {0: "batch", 1: "total"}),
        "position_ids": (torch.arange(7, 12).repeat(2, 1), TOKENS),
        **{f"past_key_values.{part}": (torch.randn(shape), {0: "batch", 2: "past"}) for part in parts},
    }
    outputs = {"logits": TOKENS, **{f"present.{part}": {0: "batch", 2: "total"} for part in parts}}
    export(Call(model, step), inputs, outputs, file)


def export_detr(file: Path) -> None:
    model = transformers.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    mask = torch.ones(2, 200, 264, dtype=torch.int64)
    mask[1, :, -64:] = 0
    inputs = {
        "pixel_values": (torch.randn(2, 3, 200, 264), {0: "batch", 2: "height", 3: "width"}),
        "pixel_mask": (mask, {0: "batch", 1: "height", 2: "width"}),
    }
    export(Call(model, lambda *given: model(*given)[:2]), inputs, {"logits": BATCH, "pred_boxes": BATCH}, file)


def whisper() -> torch.nn.Module:
    return transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")


def export_whisper_encoder(file: Path) -> None:
    model = whisper().model.encoder
    call = Call(model, lambda features: model(features).last_hidden_state)
    export(call, {"input_features": (torch.randn(2, 80, 3000), BATCH)}, {"last_hidden_state": BATCH}, file)


def export_whisper_decoder(file: Path) -> None:
    """With no cache."""
    model = whisper()

    def step(ids: torch.Tensor, heard: torch.Tensor) -> object:
        mask = torch.ones_like(ids)  # with none it looks for packed sequences, which TorchScript cannot export
        return model(None, None, ids, mask, encoder_outputs=(heard,), use_cache=False).logits

    inputs = {
        "input_ids": (torch.randint(1000, (2, 5)), TOKENS),
        "encoder_hidden_states": (torch.randn(2, 1500, 384), BATCH),
    }
    export(Call(model, step), inputs, {"logits": TOKENS}, file)


def seeded_llama() -> torch.nn.Module:
    config = transformers.LlamaConfig(
        hidden_size=512, intermediate_size=1408, num_hidden_layers=6, num_attention_heads=8, num_key_value_heads=2
    )
    return transformers.LlamaForCausalLM(config)


def encoder(name: str, attention: str) -> torch.nn.Module:
    return transformers.AutoModel.from_pretrained(name, attn_implementation=attention)


EXPORTERS: dict[str, Callable[[Path], None]] = {
    "resnet18": lambda file: export_classifier(timm.create_model("resnet18.a1_in1k", pretrained=True), file),
    "resnet50": lambda file: export_classifier(timm.create_model("resnet50.a1_in1k", pretrained=True), file),
    "mobilenetv2": lambda file: export_classifier(seeded("mobilenet_v2"), file),
    "vit_b16": lambda file: export_vit("google/vit-base-patch16-224", file),
    "bert_base": lambda file: export_encoder(encoder("google-bert/bert-base-uncased", "eager"), file),
    "gpt2": lambda file: export_decoder(transformers.GPT2LMHeadModel.from_pretrained("openai-community/gpt2"), file),
    "squeezenet": lambda file: export_classifier(seeded("squeezenet1_1"), file),
    "efficientnet_b0": lambda file: export_classifier(seeded("efficientnet_b0"), file),
    "googlenet": lambda file: export_classifier(seeded("googlenet"), file),
    "distilbert": lambda file: export_encoder(encoder("distilbert/distilbert-base-uncased", "sdpa"), file),
    "llama": lambda file: export_decoder(seeded_llama(), file),
    "detr": export_detr,
    "wav2vec2": export_wav2vec2,
    "t5_encoder": lambda file: export_encoder(transformers.T5EncoderModel.from_pretrained("google-t5/t5-small"), file),
    "unet": export_unet,
    # Seeded weights are sure of nothing, so the usual threshold would leave no box.
    "faster_rcnn": lambda file: export_detector("fasterrcnn_mobilenet_v3_large_320_fpn", file, box_score_thresh=0.012),
    "ssdlite": lambda file: export_detector("ssdlite320_mobilenet_v3_large", file),
    "lstm": lambda file: export_recurrent(torch.nn.LSTM, file),
    "gru": lambda file: export_recurrent(torch.nn.GRU, file),
    "whisper_encoder": export_whisper_encoder,
    "whisper_decoder": export_whisper_decoder,
}


def main(name: str, path: Path) -> None:
    torch.manual_seed(0)
    file = path / "model.onnx" if DYNAMO else path.with_suffix(".partial")
    with torch.no_grad():
        EXPORTERS[name](file)
    if not DYNAMO:
        file.rename(path)


if __name__ == "__main__":
    main(sys.argv[-2], Path(sys.argv[-1]))
