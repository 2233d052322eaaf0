"""What `marquet.quantize` keeps of pretrained models, on data that it did not calibrate on. `-s` shows the figures."""

import itertools
import keyword
import re
from pydoc_data.topics import topics

import numpy as np
import onnxruntime
import pytest
from test_quantize import distance

import marquet

pytestmark = pytest.mark.long


def sentences():
    """Prose that every Python has: its language reference."""
    text = " ".join(" ".join(topics[name].split()) for name in sorted(topics) if not keyword.iskeyword(name))
    return list(dict.fromkeys(re.findall(r"(?<=\. )[A-Z][a-z ,]{20,160}\.", text)))


EVERYDAY = [
    "The bakery opens at seven on weekdays.",
    "She ran the marathon in under four hours.",
    "Otters hold hands while they sleep.",
    "Why is my train late again?",
    "Interest rates rose by 0.25% in March, surprising nobody.",
    "Thanks!",
]


@pytest.mark.parametrize("type", ["int8", "fp8"])
def test_minilm_keeps_its_embeddings(tmp_path, type):
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    tokenizer = Tokenizer.from_file(hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json"))
    tokenizer.enable_padding()

    def encoded(texts):
        encodings = tokenizer.encode_batch(texts)
        ids, mask = (np.array([getattr(each, part) for each in encodings]) for part in ("ids", "attention_mask"))
        return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}

    def embeddings(run):
        sums = (run(unseen) * unseen["attention_mask"][..., None]).sum(1)
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)

    report = marquet.quantize(path, encoded(sentences()[:64]), tmp_path / "small.onnx", type, progress=False)
    unseen = encoded(sentences()[64:128] + EVERYDAY)
    expected = embeddings(lambda feed: onnxruntime.InferenceSession(path).run(None, feed)[0])
    found = embeddings(lambda feed: marquet.load(tmp_path / "small.onnx").run(feed)["last_hidden_state"])
    cosines, count = (found * expected).sum(1), sum(layer.quantized for layer in report.layers)
    print(f"{count} of {len(report.layers)} layers {type}: cosine {cosines.mean():.4f}, at least {cosines.min():.4f}")
    assert cosines.min() >= 0.99
    assert count > len(report.layers) / 2


def crops(names):
    """Four corners and the whole of each of scikit-image's photographs, as ImageNet's models take them."""
    from importlib.metadata import distribution

    from PIL import Image

    pixels = []
    for name in names:
        photo = Image.open(distribution("scikit-image").locate_file(f"skimage/data/{name}")).convert("RGB")
        corners = [(x, y, x + 0.7, y + 0.7) for x, y in itertools.product((0, 0.3), repeat=2)]
        pixels += [
            photo.resize((224, 224), box=tuple(np.tile(photo.size, 2) * box)) for box in [*corners, (0, 0, 1, 1)]
        ]
    scaled = (np.array(pixels) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return np.ascontiguousarray(scaled.transpose(0, 3, 1, 2)[:, None], np.float32)


@pytest.mark.parametrize("max_error", [None, np.inf])
def test_resnet50_loses_no_more_than_with_onnxruntime(tmp_path, max_error):
    import timm
    import torch
    from onnxruntime import quantization

    seen = crops(["astronaut.png", "coffee.png", "motorcycle_left.png", "coins.png", "grass.png"])
    unseen = crops(["chelsea.png", "rocket.jpg", "camera.png", "brick.png"])
    original, ours, theirs = (tmp_path / f"{name}.onnx" for name in ("float", "ours", "theirs"))
    network = timm.create_model("resnet50.a1_in1k", pretrained=True).eval()
    torch.onnx.export(network, (torch.from_numpy(seen[0]),), original, input_names=["image"], verbose=False)

    class Reader:
        feeds = ({"image": image} for image in seen)

        def get_next(self):
            return next(self.feeds, None)

    def scores(path):
        model = marquet.load(path)
        return np.array([next(iter(model.run({"image": image}).values())) for image in unseen])

    report = marquet.quantize(original, seen, ours, max_error=max_error, progress=False)
    quantization.quantize_static(original, theirs, Reader(), per_channel=True)
    errors = [distance(scores(path), scores(original)) for path in (ours, theirs)]
    count = sum(layer.quantized for layer in report.layers)
    print(f"{count} of {len(report.layers)} layers int8: error {errors[0]:.4f}, and {errors[1]:.4f} by ONNX Runtime")
    assert errors[0] <= errors[1]
    assert count > len(report.layers) / 2
