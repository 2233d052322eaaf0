"""The benchmark suite: twelve networks and five extras with seeded weights, so that nothing is downloaded."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
import torchvision.models as vision
from torch import Tensor, nn


def conv_block(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.SiLU())


class SplitMergeStage(nn.Module):
    """Splits the channels, refines one half step by step, and concatenates every step."""

    def __init__(self, inputs: int, outputs: int, steps: int) -> None:
        super().__init__()
        half = outputs // 2
        self.enter = conv_block(inputs, outputs, 1)
        self.steps = nn.ModuleList(nn.Sequential(conv_block(half, half), conv_block(half, half)) for _ in range(steps))
        self.leave = conv_block(half * (2 + steps), outputs, 1)

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.enter(x).chunk(2, 1))
        for step in self.steps:
            parts.append(parts[-1] + step(parts[-1]))
        return self.leave(torch.cat(parts, 1))


class Detector(nn.Module):
    """A small one-stage detector of the YOLO kind: split, concat, pooling pyramid, upsampling."""

    def __init__(self) -> None:
        super().__init__()

        def down(inputs: int, outputs: int, steps: int) -> nn.Module:
            return nn.Sequential(conv_block(inputs, outputs, 3, 2), SplitMergeStage(outputs, outputs, steps))

        self.to_fine = nn.Sequential(conv_block(3, 16, 3, 2), down(16, 32, 1), down(32, 64, 2))
        self.to_middle = down(64, 128, 2)
        self.to_coarse = nn.Sequential(down(128, 256, 1), conv_block(256, 128, 1))
        self.pyramid = conv_block(512, 256, 1)
        self.merge_middle = SplitMergeStage(384, 128, 1)
        self.merge_fine = SplitMergeStage(192, 64, 1)
        self.heads = nn.ModuleList(
            nn.Sequential(conv_block(c, 80), conv_block(80, 80), nn.Conv2d(80, 84, 1)) for c in (64, 128, 256)
        )

    def forward(self, x: Tensor) -> Tensor:
        fine = self.to_fine(x)
        middle = self.to_middle(fine)
        pooled = [self.to_coarse(middle)]
        for _ in range(3):
            pooled.append(F.max_pool2d(pooled[-1], 5, 1, 2))
        coarse = self.pyramid(torch.cat(pooled, 1))
        middle = self.merge_middle(torch.cat([F.interpolate(coarse, scale_factor=2.0), middle], 1))
        fine = self.merge_fine(torch.cat([F.interpolate(middle, scale_factor=2.0), fine], 1))
        levels = [head(level).flatten(2) for head, level in zip(self.heads, (fine, middle, coarse), strict=True)]
        boxes, classes = torch.cat(levels, 2).split([4, 80], 1)
        return torch.cat([boxes, classes.sigmoid()], 1)


class UNet3d(nn.Module):
    def __init__(self) -> None:
        super().__init__()

        def twice(inputs: int, outputs: int) -> nn.Module:
            layers: list[nn.Module] = []
            for channels in (inputs, outputs):
                layers += [nn.Conv3d(channels, outputs, 3, padding=1), nn.BatchNorm3d(outputs), nn.ReLU()]
            return nn.Sequential(*layers)

        self.down = nn.ModuleList([twice(1, 16), twice(16, 32), twice(32, 64)])
        self.grow = nn.ModuleList([nn.ConvTranspose3d(64, 32, 2, 2), nn.ConvTranspose3d(32, 16, 2, 2)])
        self.up = nn.ModuleList([twice(64, 32), twice(32, 16)])
        self.classify = nn.Conv3d(16, 3, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips = [self.down[0](x)]
        for stage in self.down[1:]:
            skips.append(stage(F.max_pool3d(skips[-1], 2)))
        x = skips.pop()
        for grow, stage in zip(self.grow, self.up, strict=True):
            x = stage(torch.cat([grow(x), skips.pop()], 1))
        return self.classify(x).softmax(1)


def super_resolution() -> nn.Module:
    """Edge padding, three convolutions and depth-to-space."""

    def conv(inputs: int, outputs: int, size: int) -> nn.Module:
        return nn.Conv2d(inputs, outputs, size, padding=size // 2, padding_mode="replicate")

    return nn.Sequential(conv(3, 64, 5), nn.Tanh(), conv(64, 32, 3), nn.Tanh(), conv(32, 27, 3), nn.PixelShuffle(3))


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


def style_transfer() -> nn.Module:
    """Mirror padding and instance normalisation around every convolution."""

    def conv(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Module:
        return nn.Conv2d(inputs, outputs, size, stride, size // 2, padding_mode="reflect")

    def block(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Sequential:
        return nn.Sequential(conv(inputs, outputs, size, stride), nn.InstanceNorm2d(outputs, affine=True), nn.ReLU())

    middle = [Residual(block(128, 128, 3), block(128, 128, 3)[:2]) for _ in range(5)]
    return nn.Sequential(
        block(3, 32, 9), block(32, 64, 3, 2), block(64, 128, 3, 2), *middle,
        nn.Upsample(scale_factor=2), block(128, 64, 3), nn.Upsample(scale_factor=2), block(64, 32, 3), conv(32, 3, 9),
    )  # fmt: skip


class TextModel(nn.Module):
    """Gives a Hugging Face model plain tensors in and its first tensor out."""

    def __init__(self, architecture: str, config: str) -> None:
        super().__init__()
        import transformers

        self.model = getattr(transformers, architecture)(getattr(transformers, config)(use_cache=False))

    def forward(self, tokens: Tensor) -> Tensor:
        return self.model(input_ids=tokens)[0]


@dataclass(frozen=True)
class Network:
    build: Callable[[], nn.Module]
    shape: tuple[int, ...]  # of one sample; a single axis means token ids
    large_batch: int

    def example(self, batch: int) -> Tensor:
        random = torch.Generator().manual_seed(batch)
        if len(self.shape) == 1:
            return torch.randint(1000, 30000, (batch, *self.shape), generator=random)
        return torch.randn(batch, *self.shape, generator=random)

    @torch.no_grad()
    def load(self, device: str = "cpu") -> nn.Module:
        """Builds the network; one training pass sets batch-norm statistics that keep activations in range."""
        torch.manual_seed(0)
        model = self.build()
        for weight in model.parameters():
            # Untrained biases and gains are all 0 or 1, which would hide faults and let exporters drop nodes.
            if weight.min() == weight.max():
                weight.add_(0.02 * torch.randn_like(weight))
        model.to(device)
        norms = [m for m in model.modules() if isinstance(m, nn.BatchNorm2d | nn.BatchNorm3d)]
        for norm in norms:
            norm.momentum = None
        if norms:
            model.train()(self.example(2).to(device))
        return model.eval()


IMAGE = (3, 224, 224)
SUITE = {
    "resnet50": Network(vision.resnet50, IMAGE, 64),
    "mobilenet_v3": Network(vision.mobilenet_v3_large, IMAGE, 64),
    "densenet121": Network(vision.densenet121, IMAGE, 64),
    "shufflenet_v2": Network(vision.shufflenet_v2_x1_0, IMAGE, 64),
    "detector": Network(Detector, (3, 640, 640), 32),
    "super_resolution": Network(super_resolution, (3, 360, 640), 16),
    "style_transfer": Network(style_transfer, (3, 256, 256), 16),
    "unet3d": Network(UNet3d, (1, 64, 64, 64), 8),
    "vit_b16": Network(vision.vit_b_16, IMAGE, 64),
    "swin_t": Network(vision.swin_t, IMAGE, 64),
    "bert_base": Network(lambda: TextModel("BertModel", "BertConfig"), (128,), 64),
    "gpt2": Network(lambda: TextModel("GPT2LMHeadModel", "GPT2Config"), (128,), 16),
}
# Other networks, at odd sizes. They show whether the speed carries over, so they are timed only when named.
EXTRAS = {
    "efficientnet_b0": Network(vision.efficientnet_b0, (3, 260, 260), 48),
    "convnext_tiny": Network(vision.convnext_tiny, (3, 236, 236), 48),
    "resnext50_32x4d": Network(vision.resnext50_32x4d, (3, 200, 264), 48),
    "inception_v3": Network(lambda: vision.inception_v3(aux_logits=False, init_weights=False), (3, 299, 299), 48),
    "distilbert": Network(lambda: TextModel("DistilBertModel", "DistilBertConfig"), (77,), 48),
}
NETWORKS = SUITE | EXTRAS
