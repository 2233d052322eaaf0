"""Downloads one pretrained model, and writes it to a folder as ONNX with inputs to run it on.

The folder gets model.onnx and inputs_N.npz. A decoder with an encoder also gets encoder.onnx, which gives the caches
of its cross-attention.
"""

import argparse
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
import transformers
from huggingface_hub import hf_hub_download
from torch import Tensor, nn
from torchvision.models import detection

SENTENCE = "The lighthouse keeper wrote in his diary that the storm had finally passed, and"
Tensors = dict[str, Tensor]


class Function(nn.Module):
    def __init__(self, model: nn.Module, function: Callable[..., Any]) -> None:
        super().__init__()
        self.model, self.function = model, function

    def forward(self, *inputs: Tensor) -> Any:
        return self.function(*inputs)


class Folder:
    def __init__(self, path: Path, dynamo: bool) -> None:
        self.path, self.dynamo = path, dynamo

    def export(
        self,
        function: Function,
        inputs: Tensors,
        outputs: list[str],
        free_axes: dict[str, list[int]] | None = None,
        file: str = "model.onnx",
    ) -> None:
        free = {name: (free_axes or {}).get(name, []) for name in inputs}
        options: dict[str, Any] = {
            "dynamic_axes": {name: {axis: f"{name}_{axis}" for axis in axes} for name, axes in free.items()},
            "opset_version": 14,  # Early enough that layer norm and GELU are spelled out.
        }
        if self.dynamo:
            options = {"dynamic_shapes": (tuple(dict.fromkeys(axes, torch.export.Dim.AUTO) for axes in free.values()),)}
        torch.onnx.export(
            function.eval(),
            tuple(inputs.values()),
            self.path / file,
            input_names=list(inputs),
            output_names=outputs,
            dynamo=self.dynamo,
            verbose=False,
            **options,
        )

    def copy(self, repository: str, file: str) -> None:
        shutil.copyfile(hf_hub_download(repository, file), self.path / "model.onnx")

    def save(self, *cases: Tensors) -> None:
        for number, case in enumerate(cases):
            arrays: dict[str, Any] = {name: tensor.numpy() for name, tensor in case.items()}
            np.savez(self.path / f"inputs_{number}.npz", **arrays)


def picture(height: int, width: int) -> Tensor:
    """Smooth shapes with some grain, in [0, 1]."""
    shapes = nn.functional.interpolate(torch.rand(1, 3, 7, 7), (height, width), mode="bicubic")
    return (shapes + 0.05 * torch.randn(shapes.shape)).clamp(0, 1)


def padded_tokens(batch: int, length: int) -> Tensors:
    lengths = torch.linspace(length, length // 2, batch).long()
    mask = (torch.arange(length) < lengths[:, None]).long()
    return {"input_ids": torch.randint(1000, 20000, (batch, length)) * mask, "attention_mask": mask}


def from_hub(kind: str, repository: str, outputs: list[str], case: Callable[[], Tensors]) -> Callable[[Folder], None]:
    def write(folder: Folder) -> None:
        model, inputs = getattr(transformers, kind).from_pretrained(repository), case()

        def run(*tensors: Tensor) -> list[Tensor]:
            results = model(**dict(zip(inputs, tensors, strict=True)))
            return [results[name] for name in outputs]

        folder.export(Function(model, run), inputs, outputs)
        folder.save(inputs)

    return write


def resnet50(folder: Folder) -> None:
    model, inputs = timm.create_model("resnet50.a1_in1k", pretrained=True), {"pixels": picture(224, 224) * 4 - 2}
    folder.export(Function(model, model), inputs, ["logits"])
    folder.save(inputs)


def minilm(folder: Folder) -> None:
    folder.copy("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    cases = [padded_tokens(*shape) for shape in [(1, 16), (3, 57), (8, 128)]]
    folder.save(*(case | {"token_type_ids": torch.zeros_like(case["input_ids"])} for case in cases))


def piper(folder: Folder) -> None:
    folder.copy("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    # Piper puts a 0 after each phoneme. Of the scales, the first and last are those of the noise.
    phonemes = torch.stack([torch.randint(14, 60, (30,)), torch.zeros(30, dtype=torch.int64)], 1).reshape(1, -1)
    folder.save({"input": phonemes, "input_lengths": torch.tensor([60]), "scales": torch.tensor([0.0, 1.0, 0.0])})


def detector(make: Callable[[], nn.Module], size: int, outputs: list[str]) -> Callable[[Folder], None]:
    def write(folder: Folder) -> None:
        model, image = make().eval(), picture(size, size)[0]
        # As seeded, the signal fades until all scores are ties, or grows until rounding decides them. So the statistics
        # are measured, and residual branches are made small, as training leaves them.
        for name, layer in model.named_modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.train().momentum = None
                nn.init.constant_(layer.weight, 0.2 if name.endswith("bn3") else 1)
        model([picture(size, size)[0] for _ in range(4)])
        function = Function(model, lambda pixels: [found[name] for found in model([pixels]) for name in outputs])
        folder.export(function, {"image": image}, outputs)
        folder.save({"image": image})

    return write


def as_cache(tensors: list[Tensor]) -> Any:
    cache = transformers.DynamicCache()
    for layer in range(len(tensors) // 2):
        cache.update(tensors[2 * layer], tensors[2 * layer + 1], layer)
    return cache


def tensors_of(cache: Any) -> list[Tensor]:
    return [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]


def named(prefix: str, tensors: list[Tensor]) -> Tensors:
    return {f"{prefix}_{number}": tensor for number, tensor in enumerate(tensors)}


def export_decoder(folder: Folder, step: Function, ids: Tensor, past: Tensors, others: Tensors) -> Tensors:
    """Returns the caches to start from."""
    outputs = ["logits", *(name.replace("past", "present") for name in past)]
    folder.export(step, {"ids": ids} | past | others, outputs, {"ids": [1]} | {name: [2] for name in past})
    return {name: tensor[:, :, :0] for name, tensor in past.items()}


def decoder(repository: str) -> Callable[[Folder], None]:
    def write(folder: Folder) -> None:
        model = transformers.AutoModelForCausalLM.from_pretrained(repository)
        ids = transformers.AutoTokenizer.from_pretrained(repository)(SENTENCE, return_tensors="pt").input_ids

        def step(ids: Tensor, *past: Tensor) -> list[Tensor]:
            result = model(ids, past_key_values=as_cache(list(past)), logits_to_keep=1)
            return [result.logits, *tensors_of(result.past_key_values)]

        past = named("past", tensors_of(model(ids[:, :5]).past_key_values))
        folder.save({"ids": ids} | export_decoder(folder, Function(model, step), ids, past, {}))

    return write


def export_encoder_and_decoder(folder: Folder, model: Any, source: Tensor, start: Tensor) -> None:
    def first(source: Tensor) -> Any:
        return model(source, decoder_input_ids=start.repeat(1, 3), use_cache=True)

    def encode(source: Tensor) -> list[Tensor]:
        result = first(source)
        return [result.encoder_last_hidden_state, *tensors_of(result.past_key_values.cross_attention_cache)]

    past = named("past", tensors_of(first(source).past_key_values.self_attention_cache))
    encoded = named("encoded", encode(source))

    def step(ids: Tensor, *others: Tensor) -> list[Tensor]:
        own, (hidden, *cross) = list(others[: len(past)]), others[len(past) :]
        cache = transformers.EncoderDecoderCache(as_cache(own), as_cache(cross))
        result = model(encoder_outputs=(hidden,), decoder_input_ids=ids, past_key_values=cache, use_cache=True)
        return [result.logits, *tensors_of(cache.self_attention_cache)]

    folder.export(Function(model, encode), {"source": source}, list(encoded), file="encoder.onnx")
    empty = export_decoder(folder, Function(model, step), start.repeat(1, 2), past, encoded)
    folder.save({"source": source, "ids": start} | empty)


def t5(repository: str) -> Callable[[Folder], None]:
    def write(folder: Folder) -> None:
        model = transformers.AutoModelForSeq2SeqLM.from_pretrained(repository)
        tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
        text = f"translate English to German: {SENTENCE} the boats came home."
        start = torch.tensor([[model.config.decoder_start_token_id]])
        export_encoder_and_decoder(folder, model, tokenizer(text, return_tensors="pt").input_ids, start)

    return write


def whisper(folder: Folder) -> None:
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained("openai/whisper-tiny")
    spectrogram = picture(80, 3000)[:, 0] * 2 - 1
    export_encoder_and_decoder(folder, model, spectrogram, torch.tensor([[model.config.decoder_start_token_id]]))


def pixels(height: int, width: int) -> Callable[[], Tensors]:
    return lambda: {"pixel_values": picture(height, width) * 2 - 1}


MODELS: dict[str, Callable[[Folder], None]] = {
    "resnet50": resnet50,
    "minilm": minilm,
    "vit": from_hub("AutoModelForImageClassification", "google/vit-base-patch16-224", ["logits"], pixels(224, 224)),
    "dinov2": from_hub("AutoModel", "facebook/dinov2-small", ["last_hidden_state"], pixels(224, 224)),
    "detr": from_hub("DetrForObjectDetection", "facebook/detr-resnet-50", ["logits", "pred_boxes"], pixels(480, 640)),
    "distilbert": from_hub(
        "AutoModelForSequenceClassification",
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        ["logits"],
        lambda: padded_tokens(2, 64),
    ),
    "wav2vec2": from_hub(
        "AutoModelForCTC", "facebook/wav2vec2-base-960h", ["logits"], lambda: {"input_values": torch.randn(1, 48000)}
    ),
    "distilgpt2": decoder("distilbert/distilgpt2"),
    "gpt2": decoder("openai-community/gpt2"),
    "t5": t5("google-t5/t5-small"),
    "flan_t5": t5("google/flan-t5-small"),
    "whisper": whisper,
    "piper": piper,
    "ssdlite": detector(
        lambda: detection.ssdlite320_mobilenet_v3_large(weights_backbone=None), 320, ["boxes", "scores", "labels"]
    ),
    "maskrcnn": detector(
        lambda: detection.maskrcnn_resnet50_fpn(
            weights_backbone=None,
            min_size=320,
            rpn_post_nms_top_n_test=100,
            box_score_thresh=0,
            box_detections_per_img=10,
        ),
        320,
        ["boxes", "scores", "labels", "masks"],
    ),
}


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=MODELS)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--exporter", choices=["dynamo", "torchscript", "published"], default="dynamo")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    MODELS[args.name](Folder(args.folder, args.exporter == "dynamo"))


if __name__ == "__main__":
    main()
