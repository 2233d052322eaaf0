"""Chooses the scale and zero point of each tensor from what it holds on the samples."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from .layers import Layer, Source
from .samples import Array, Feed

LARGEST_FP8 = 448
BINS = 2048
# Once every channel fills the range, other data soon exceeds it in one of them.
HEADROOM = 1.5


@dataclass(frozen=True)
class Coding:
    """A tensor is multiplied by `gains`, one for each channel, and then stands as (code - zero_point) * scale."""

    scale: Array
    zero_point: Array | None  # None for fp8.
    gains: Array | None
    means: Array  # Of each channel.


def _even_gains(extremes: Array, mean_squares: Array, weights: Array) -> Array:
    """A transformer has a few channels far larger than the rest. Its weights take over as much of that spread as gives
    the product the least rounding noise."""
    # The floors keep a channel that the samples barely use from being magnified without bound.
    sizes, reaches = abs(extremes).max(0), abs(weights).max(1)
    sizes = np.maximum(sizes, np.quantile(sizes, 0.9) or sizes.max() or 1)
    reaches = np.maximum(reaches, np.median(reaches) / 2 or reaches.max() or 1)

    def noise(gains: Array) -> float:
        scaled = weights / gains[:, None]
        of_input = (np.ptp(extremes * gains) * HEADROOM / 255) ** 2 * np.square(scaled).sum()
        return float(of_input + np.square(abs(scaled).max(0) / 127).sum() * (mean_squares * gains**2).sum())

    choices = [reaches ** (1 - share) / sizes**share for share in (0.3, 0.5, 0.65, 0.8, 0.9, 1)]
    return np.asarray(min(choices, key=noise), np.float32)


class _Statistics:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.extremes: list[Array] = []
        self.sums: list[Array] = []
        self.squares: list[Array] = []
        self.count = 0
        self.gains: Array | None = None
        self.low = self.high = 0.0
        self.histogram = np.zeros(BINS)

    def rows(self, tensors: Feed) -> Array:
        tensor = np.moveaxis(tensors[self.source.name], self.source.channel_axis, -1)
        return tensor.reshape(-1, tensor.shape[-1])

    def add_extremes(self, tensors: Feed) -> None:
        rows = self.rows(tensors)
        self.extremes += [rows.min(0, initial=0), rows.max(0, initial=0)]
        self.sums.append(rows.sum(0, np.float64))
        self.squares.append(np.einsum("rc,rc->c", rows, rows, dtype=np.float64))
        self.count += len(rows)

    def settle_range(self, readers: Sequence[Layer], evens_channels: bool) -> None:
        extremes = np.array(self.extremes)
        if evens_channels and self.source.channel_axis == -1:
            weights = np.concatenate([np.moveaxis(layer.weights, layer.output_axis, 1) for layer in readers], 1)
            self.gains = _even_gains(extremes, np.sum(self.squares, 0) / max(self.count, 1), weights)
            extremes = extremes * self.gains * HEADROOM
        self.low, self.high = float(extremes.min()), float(extremes.max())

    def add_histogram(self, tensors: Feed) -> None:
        rows = self.rows(tensors)
        # Zero has a code of its own, so it has no error.
        self.histogram += np.histogram(rows[rows != 0], BINS, (self.low, self.high))[0]

    def integer_coding(self) -> tuple[float, Array]:
        """The range with the least squared error, rounding and clipping together. Evened channels are not clipped."""
        centres = self.low + (np.arange(BINS) + 0.5) * (self.high - self.low) / BINS
        shares = np.linspace(1, 0.3, 15 if self.gains is None else 1)
        lows, highs = (grid.reshape(-1, 1) for grid in np.meshgrid(self.low * shares, self.high * shares))
        errors = (np.clip(centres, lows, highs) - centres) ** 2 + ((highs - lows) / 255) ** 2 / 12
        best = np.argmin(errors @ self.histogram)
        scale = _usable((highs - lows)[best, 0] / 255)
        return float(scale), np.array(np.round(-lows[best, 0] / scale), np.uint8)

    def coding(self, type: str) -> Coding:
        # Floats lose nothing by leaving room for values larger than the samples'. A power of two divides quickly.
        fp8_scale = float(2 ** np.ceil(np.log2(_usable(2 * max(-self.low, self.high) / LARGEST_FP8))))
        scale, zero_point = self.integer_coding() if type == "int8" else (fp8_scale, None)
        means = np.sum(self.sums, 0) / max(self.count, 1)
        return Coding(np.array(scale, np.float32), zero_point, self.gains, means)


def _usable(scales: Array | float) -> Array:
    return np.where(np.asarray(scales) < np.finfo(np.float32).tiny, 1, scales).astype(np.float32)


def calibrate(layers: Sequence[Layer], runs: Callable[[str], Iterable[Feed]], type: str) -> dict[Source, Coding]:
    """`runs(title)` gives the layers' inputs for each sample. A tensor that is not finite gets no coding."""
    watched = [_Statistics(source) for source in dict.fromkeys(layer.source for layer in layers)]
    for tensors in runs("Finding ranges"):
        for statistics in watched:
            statistics.add_extremes(tensors)
    watched = [statistics for statistics in watched if np.isfinite(statistics.extremes).all()]
    for statistics in watched:
        statistics.settle_range([layer for layer in layers if layer.source == statistics.source], type == "int8")
    clipped = [statistics for statistics in watched if type == "int8" and statistics.gains is None]
    for tensors in runs("Refining ranges") if clipped else ():
        for statistics in clipped:
            statistics.add_histogram(tensors)
    return {statistics.source: statistics.coding(type) for statistics in watched}


@dataclass(frozen=True)
class CodedWeights:
    codes: Array
    scales: Array  # One for each output channel.
    bias: Array | None


def code_weights(layer: Layer, coding: Coding, type: str) -> CodedWeights:
    weights = layer.weights if coding.gains is None else layer.weights / np.expand_dims(coding.gains, layer.output_axis)
    others = tuple(axis for axis in range(weights.ndim) if axis != layer.output_axis)
    scales = _usable(abs(weights).max(others, keepdims=True) / (127 if type == "int8" else LARGEST_FP8))
    levels = weights / scales
    codes = np.round(levels).astype(np.int8) if type == "int8" else levels.astype(ml_dtypes.float8_e4m3fn)
    if layer.bias is None:
        return CodedWeights(codes, scales.ravel(), None)
    # Inputs seldom average zero, so the weights' rounding shifts each output. The bias takes that back.
    means = coding.means.reshape(-1, 1, weights.shape[1])
    errors = (codes.astype(np.float32) * scales - weights).sum(others[1:]).reshape(len(means), -1, weights.shape[1])
    return CodedWeights(codes, scales.ravel(), (layer.bias - (errors * means).sum(-1).ravel()).astype(np.float32))
