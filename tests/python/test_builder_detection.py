"""The builder's detection layers and region poolings, against NumPy written from each one's definition."""

import math

import numpy as np
import pytest
from buffers import compute
from test_builder_layers import assert_close
from text_models import normal

import marquet

pytestmark = pytest.mark.long_on_opencl


def uniform(*shape):
    return np.random.default_rng(shape).random(shape, np.float32)


def overlap(first, second, extra):
    """Of two boxes given by their corners. `extra` is 1 if a box includes its last pixel."""
    shared = np.prod(np.maximum(np.minimum(first[2:], second[2:]) - np.maximum(first[:2], second[:2]) + extra, 0))
    return shared / (np.prod(first[2:] - first[:2] + extra) + np.prod(second[2:] - second[:2] + extra) - shared)


def survivors(boxes, scores, threshold, most_overlap, candidates=None, extra=0):
    left, kept = [n for n in np.argsort(-scores, kind="stable") if scores[n] > threshold][:candidates], []
    while left:
        kept.append(left.pop(0))
        left = [n for n in left if overlap(boxes[n], boxes[kept[-1]], extra) <= most_overlap]
    return kept


def corners(centres, sizes):
    return np.concatenate([centres - sizes / 2, centres + sizes / 2], -1)


def test_prior_box():
    def build(b, features, image):
        sizes = {"min_sizes": [10, 20], "max_sizes": [40, 45], "aspect_ratios": [1, 2]}
        return b.prior_box(features, image, flip=True, clip=True, variances=[0.1, 0.1, 0.2, 0.2], **sizes)

    boxes = []
    for row, column in np.ndindex(2, 3):
        for least, middle in ((10, 20), (20, 30)):
            long, short = least * math.sqrt(2), least / math.sqrt(2)
            for size in ((least, least), (middle, middle), (long, short), (short, long)):
                boxes.append(corners(np.array([column * 20 + 10, row * 25 + 12.5]), np.array(size)) / [60, 50, 60, 50])
    found = compute(build, normal(1, 4, 2, 3), normal(1, 3, 50, 60))
    assert_close(found, [np.clip(boxes, 0, 1).ravel(), [0.1, 0.1, 0.2, 0.2] * len(boxes)])


@pytest.mark.parametrize(("code", "shared"), [("corner", True), ("center_size", False), ("corner_size", True)])
def test_detection_output(device, code, shared):
    centres, sizes, variances = uniform(30, 2), 0.3 + uniform(30, 2, 1)[..., 0] / 3, np.float32([0.1, 0.1, 0.2, 0.2])
    priors = np.stack([corners(centres, sizes).ravel(), np.tile(variances, 30)])
    offsets, scores = normal(2, 30, 1 if shared else 3, 4) / 4, uniform(2, 30, 3)
    scores[1] *= 0.55
    rows = []
    for image in range(2):
        found = []
        for label in (1, 2):
            shifts = offsets[image, :, 0 if shared else label] * variances
            boxes = {
                "corner": corners(centres, sizes) + shifts,
                "corner_size": corners(centres, sizes) + shifts * np.tile(sizes, 2),
                "center_size": corners(centres + shifts[:, :2] * sizes, sizes * np.exp(shifts[:, 2:])),
            }[code]
            merits = scores[image, :, label]
            found += [[image, label, merits[n], *boxes[n]] for n in survivors(boxes, merits, 0.5, 0.3, 10)]
        rows += sorted(sorted(found, key=lambda row: -row[2])[:9], key=lambda row: row[1])
    assert 9 < len(rows) < 18

    def build(b, offsets, scores):
        limits = {"confidence_threshold": 0.5, "nms_threshold": 0.3, "top_k": 10, "keep_top_k": 9}
        return b.detection_output(
            offsets, scores, priors, num_classes=3, code_type=code, share_location=shared, **limits
        )

    found = compute(build, offsets.reshape(2, -1), scores.reshape(2, -1), device=device)
    assert_close(found, rows + [[-1, 0, 0, 0, 0, 0, 0]] * (18 - len(rows)))


@pytest.mark.parametrize("by_class", [False, True])
def test_detection_post_process(device, by_class):
    anchors, offsets, scores = uniform(20, 4) + 0.3, normal(1, 20, 4), uniform(1, 20, 3)
    centres = anchors[:, :2] + offsets[0, :, :2] / 10 * anchors[:, 2:]
    boxes, merits = corners(centres, anchors[:, 2:] * np.exp(offsets[0, :, 2:] / 5)), scores[0, :, 1:]
    if by_class:
        kept = [(n, label) for label in range(2) for n in survivors(boxes, merits[:, label], 0.6, 0.3)[:3]]
    else:
        kept = [(n, merits[n].argmax()) for n in survivors(boxes, merits.max(1), 0.6, 0.3)]
    places, labels = np.transpose(sorted(kept, key=lambda pair: -merits[pair]))

    def build(b, offsets, scores):
        limits = {"score_threshold": 0.6, "iou_threshold": 0.3, "max_detections": 20, "detections_per_class": 3}
        return b.detection_post_process(offsets, scores, anchors, num_classes=2, use_regular_nms=by_class, **limits)

    *found, count = compute(build, offsets, scores, device=device)
    assert count.tolist() == [len(kept)]
    for result, expected in zip(found, (boxes[places], labels, merits[places, labels]), strict=True):
        assert_close(result[0, : len(kept)], expected)
        assert not result[0, len(kept) :].any()


def test_proposal(device):
    scores, deltas = uniform(2, 8, 4, 5), normal(2, 16, 4, 5) / 4
    # Faster R-CNN's anchors of base size 16, for ratios 0.5 and 2 and scales 1 and 2.
    anchors = np.array([[-3.5, 2, 18.5, 13], [-15, -4, 30, 19], [2.5, -3, 12.5, 18], [-3, -14, 18, 29]])
    grid = np.array([[column, row] * 2 for row, column in np.ndindex(4, 5)]) * 16
    placed = (grid[:, None] + anchors).reshape(-1, 4)
    sizes, rows = placed[:, 2:] - placed[:, :2] + 1, []
    for image in range(2):
        shifts = deltas[image].transpose(1, 2, 0).reshape(-1, 4)
        boxes = corners(placed[:, :2] + sizes * (0.5 + shifts[:, :2]), sizes * np.exp(shifts[:, 2:]))
        boxes = np.clip(boxes, 0, [79, 63, 79, 63])
        merits = scores[image, 4:].transpose(1, 2, 0).ravel() * ((boxes[:, 2:] - boxes[:, :2] + 1).min(1) >= 12)
        kept = survivors(boxes, merits, -1, 0.2, 50, extra=1)[:30]
        rows += [[image, *boxes[n]] for n in kept] + [[image, 0, 0, 0, 0]] * (30 - len(kept))

    def build(b, scores, deltas):
        limits = {"pre_nms_topn": 50, "post_nms_topn": 30, "iou_threshold": 0.2, "min_size": 8}
        return b.proposal(scores, deltas, [64.0, 80, 1.5], ratios=[0.5, 2], scales=[1, 2], **limits)

    assert_close(compute(build, scores, deltas, device=device), rows)


def test_a_misspelt_attribute_of_a_host_layer_is_refused():
    b = marquet.Builder()
    inputs = [b.input(name, "float32", [1, count]) for name, count in (("offsets", 8), ("scores", 4))]
    with pytest.raises(marquet.Error, match="nms_treshold"):
        b.detection_output(*inputs, uniform(2, 8), num_classes=2, keep_top_k=1, nms_treshold=0.5)


def sample(planes, y, x):
    """Bilinear, as a sum of tent functions."""
    rows, columns = (
        np.maximum(1 - abs(np.arange(extent) - np.clip(place, 0, extent - 1)), 0)
        for extent, place in zip(planes.shape[-2:], (y, x), strict=True)
    )
    return rows @ planes @ columns


def pooled(regions, bins, rule):
    """rule(region number, image, (y0, x0), (y1, x1), (row, column)) gives the features of one bin."""
    result = [
        [rule(n, int(region[0]), region[2:0:-1], region[4:2:-1], np.array(place)) for place in np.ndindex(*bins)]
        for n, region in enumerate(regions)
    ]
    return np.transpose(result, (0, 2, 1)).reshape(len(regions), -1, *bins)


UNIT_REGIONS = np.float32([[0, 0.1, 0.2, 0.9, 0.7], [1, 0.5, 0.5, 0.7, 0.65], [1, -0.2, 0.3, 0.4, 0.8]])
PIXEL_REGIONS = np.float32([[0, 1, 2, 13, 9], [1, 4.4, 0, 6.6, 12], [1, 10, 8, 24, 16]])


def test_bilinear_roi_pooling(device):
    def rule(_, image, start, end, place):
        share = start + (end - start) * place / [1, 2]
        return sample(x[image], *(share * [6, 8])) * ((share >= 0) & (share <= 1)).all()

    x = normal(2, 3, 7, 9)
    found = compute(
        lambda b, *x: b.roi_pooling(*x, mode="bilinear", pooled_shape=[2, 3]), x, UNIT_REGIONS, device=device
    )
    assert_close(found, pooled(UNIT_REGIONS, (2, 3), rule))


def test_max_roi_pooling(device):
    def rule(_, image, start, end, place):
        start, size = np.round(start), np.round(end) - np.round(start) + 1
        low, high = np.floor(start + size * place / 2).astype(int), np.ceil(start + size * (place + 1) / 2).astype(int)
        return x[image, :, low[0] : high[0], low[1] : high[1]].max((1, 2))

    x = normal(2, 3, 17, 25)
    found = compute(lambda b, *x: b.roi_pooling(*x, pooled_shape=[2, 2]), x, PIXEL_REGIONS, device=device)
    assert_close(found, pooled(PIXEL_REGIONS, (2, 2), rule))


def test_position_sensitive_roi_pooling(device):
    def rule(_, image, start, end, place):
        start, size = np.round(start) / 2, (np.round(end) + 1 - np.round(start)) / 2
        low, high = np.floor(start + size * place / 2).astype(int), np.ceil(start + size * (place + 1) / 2).astype(int)
        pixels = x.reshape(2, 3, 2, 2, 7, 9)[image, :, *place, low[0] : high[0], low[1] : high[1]]
        return pixels.mean((1, 2)) if pixels.size else np.zeros(3)

    def build(b, x, regions):
        return b.roi_pooling(x, regions, mode="position_sensitive", pooled_shape=[2, 2], spatial_scale=0.5)

    x = normal(2, 12, 7, 9)
    assert_close(compute(build, x, PIXEL_REGIONS, device=device), pooled(PIXEL_REGIONS, (2, 2), rule))


def test_deformable_roi_pooling(device):
    def rule(region, image, start, end, place):
        start, size = np.round(start) / 2 - 0.5, (np.round(end) + 1 - np.round(start)) / 2
        start = start + offsets[region, ::-1, *place] * 0.1 * size
        points = [start + size / 2 * (place + np.array(step) / 2) for step in np.ndindex(2, 2)]
        inside = [point for point in points if (point >= -0.5).all() and (point <= [6.5, 8.5]).all()]
        planes = x.reshape(2, 3, 2, 2, 7, 9)[image, :, *place]
        return np.mean([sample(planes, *point) for point in inside], 0) if inside else np.zeros(3)

    def build(b, *inputs):
        settings = {"pooled_shape": [2, 2], "spatial_scale": 0.5, "sampling_ratio": 2, "offset_scale": 0.1}
        return b.roi_pooling(*inputs, mode="deformable", **settings)

    x, offsets = normal(2, 12, 7, 9), normal(3, 2, 2, 2)
    assert_close(compute(build, x, PIXEL_REGIONS, offsets, device=device), pooled(PIXEL_REGIONS, (2, 2), rule))


def test_pyramid_roi_align(device):
    def rule(_, image, start, end, place):
        level = levels[np.clip(round(3 + math.log2(np.prod(end - start)) / 2), 0, 3)][image]
        shares = [(place + (np.array(step) + 0.5) / 2) / 2 for step in np.ndindex(2, 2)]
        return np.max(
            [sample(level, *((start + (end - start) * share) * (level.shape[-1] - 1))) for share in shares], 0
        )

    def build(b, *inputs):
        return b.pyramid_roi_align(*inputs, pooled_shape=[2, 2], sampling_ratio=2, starting_level=3)

    levels = [normal(2, 3, side, side) for side in (16, 8, 4, 2)]
    regions = np.float32([*UNIT_REGIONS, [0, 0, 0, 1, 1], [0, 0.4, 0.1, 0.7, 0.3]])
    assert_close(compute(build, regions, *levels, device=device), pooled(regions, (2, 2), rule))
