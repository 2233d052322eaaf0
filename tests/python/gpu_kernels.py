"""Small networks that between them reach every schedule of the GPU source generator."""

import numpy as np

import marquet


class Network(marquet.Builder):
    """A builder that makes up its inputs and weights."""

    def __init__(self):
        super().__init__()
        self.random = np.random.default_rng(0)
        self.feeds = {}

    def values(self, *shape, dtype="float32"):
        if "float" in dtype:
            return self.random.standard_normal(shape).astype(dtype)
        return self.random.integers(-100 if dtype[0] == "i" else 0, 100, shape).astype(dtype)

    def given(self, *shape, dtype="float32", channels_last=False):
        name, values = f"x{len(self.feeds)}", self.values(*shape, dtype=dtype)
        self.feeds[name] = values
        x = self.input(name, dtype, shape)
        return self.transpose(x, [0, 3, 1, 2]) if channels_last else x

    def weights(self, *shape):
        return self.constant(self.values(*shape))

    def to_channels_last(self, x):
        return self.transpose(x, [0, 2, 3, 1])


def depthwise(b, channels, size, **options):
    x = b.given(2, 9, 10, channels, channels_last=True)
    y = b.conv(x, b.weights(channels, 1, size, size), b.weights(channels), group=channels, **options)
    return b.to_channels_last(b.op("HardSwish", y))


def attention(b):
    query, key, value = b.given(2, 19, 12), b.given(2, 12, 70), b.given(2, 70, 20)
    mask = b.constant(np.where(np.tri(19, 70, 40), 0, -np.inf), "float32")
    return b.matmul(b.softmax(b.matmul(query, key) * 0.25 + mask), value)


def one_query(b):
    query, key, value = b.given(2, 1, 20), b.given(2, 520, 20), b.given(2, 520, 12)
    mask = b.constant(np.where(np.arange(520) > 70, 0, -np.inf), "float32")
    return b.matmul(b.softmax(b.matmul(query, b.transpose(key, [0, 2, 1])) * 0.25 + mask), value)


def normalized_row(b):
    """A decoder's projection: one launch normalises the row, multiplies it, and stores a part of the result apart."""
    x = b.matmul(b.layer_normalization(b.given(1, 200), b.weights(200), b.weights(200)), b.weights(200, 30))
    return b.concat([b.crop(x, [0, 20], [1, 10]), b.tanh(b.crop(x, [0, 5], [1, 10]))], axis=0)


def long_scatter(b):
    return b.op("ScatterND", b.given(100, 3), b.given(70, 1, dtype="int64"), b.given(70, 3), reduction="add")


def small_groups(b):
    x = b.given(1, 5, 6, 24, channels_last=True)
    return b.to_channels_last(b.conv(x, b.weights(24, 4, 3, 3), group=6, pads=[1] * 4))


def four_bit_product(b, rows):
    codes = b.constant(b.random.integers(0, 256, (10, 2, 16), np.uint8))
    return b.op("com.microsoft.MatMulNBits", b.given(rows, 64), codes, b.weights(20), K=64, N=10, bits=4, block_size=32)


def blocked_codes(b):
    """Small codes in whole bytes, which the back end packs."""
    codes = b.constant(b.random.integers(-8, 8, (64, 10), np.int8))
    return b.matmul(b.given(2, 64), b.op("DequantizeLinear", codes, b.weights(2, 10), axis=0, block_size=32))


def narrow_layers(b):
    """Under a narrow precision, what lies between the two products is stored in 16 bits and uses rough functions."""
    x = b.matmul(b.given(3, 40), b.weights(40, 58)) * 0.2
    x = b.layer_normalization(b.op("Gelu", x) + b.tanh(x) * b.sigmoid(x), b.weights(58))
    return b.matmul(b.softmax(x), b.weights(58, 7))


# By name: words of a schedule that it must reach, and its result.
CASES = {
    "map": ("map", lambda b: b.given(5, 6, 24) * b.given(6, 1) + b.given(24, dtype="float16").astype("float32")),
    "unaligned_map": ("map", lambda b: b.crop(b.given(3, 41, 37, dtype="float16"), [0, 1, 2], [3, 39, 33])),
    "short_rows": ("map", lambda b: b.transpose(b.given(2, 3, 640, dtype="uint8"), [0, 2, 1])),
    "transposition": ("map", lambda b: b.transpose(b.given(2, 70, 44), [0, 2, 1]) + b.given(44, 70)),
    "gather": ("map", lambda b: b.gather(b.given(100, 12), b.given(9, dtype="int64"))),
    "scatter": ("update", lambda b: b.op("ScatterND", b.given(100, 3), b.given(5, 1, dtype="int64"), b.given(5, 3))),
    "long_scatter": ("sort", long_scatter),
    "pool": ("reduction", lambda b: b.max_pool(b.given(1, 9, 9, 12, channels_last=True), [3, 3], pads=[1] * 4)),
    "global_pool": ("shared by", lambda b: b.global_average_pool(b.given(1, 15, 15, 12, channels_last=True))),
    "long_sum": ("shared by", lambda b: b.reduce_sum(b.given(3, 1500, dtype="int32"), [1])),
    "layer_norm": ("in registers", lambda b: b.layer_normalization(b.given(5, 100), b.weights(100), b.weights(100))),
    "many_norms": ("in registers", lambda b: b.layer_normalization(b.given(301, 32), b.weights(32), b.weights(32))),
    "instance_norm": (
        "in registers",
        lambda b: b.instance_normalization(b.given(1, 9, 9, 8, channels_last=True), b.weights(8), b.weights(8)),
    ),
    "long_softmax": ("rows in", lambda b: b.log_softmax(b.given(1, 9001))),
    "scan": ("scan", lambda b: b.op("CumSum", b.given(3, 700, dtype="int32"), b.constant(1))),
    "scan_across": ("scan", lambda b: b.op("CumSum", b.given(300, 10, dtype="int32"), b.constant(0))),
    "sort": ("sort", lambda b: b.top_k(b.given(2, 60, dtype="int32"), 7)[1]),
    "merged_sort": ("map", lambda b: b.top_k(b.given(1, 1030), 3)[1]),
    "depthwise": ("direct", lambda b: depthwise(b, 24, 3, pads=[1] * 4)),
    "wide_depthwise": ("direct", lambda b: depthwise(b, 6, 5, pads=[2] * 4, strides=[2, 2])),
    "large_depthwise": ("direct", lambda b: depthwise(b, 6, 7, pads=[3] * 4)),
    "small_groups": ("direct", small_groups),
    "normalized_row": ("direct", normalized_row),
    "matrix_vector": ("direct", lambda b: b.matmul(b.given(2, 300), b.weights(300, 21))),
    "four_bit_vector": ("direct", lambda b: four_bit_product(b, 1)),
    "four_bit_matrix": ("tiles", lambda b: four_bit_product(b, 9)),
    "blocked_codes": ("direct", blocked_codes),
    "matrix": ("tiles", lambda b: b.relu(b.matmul(b.given(33, 150), b.weights(150, 26)) + b.weights(26))),
    "batched_matrix": ("tiles", lambda b: b.matmul(b.given(2, 17, 9), b.transpose(b.given(2, 11, 9), [0, 2, 1]))),
    "byte_matrix": ("tiles", lambda b: b.matmul_integer(b.given(9, 40, dtype="uint8"), b.values(40, 9, dtype="int8"))),
    "convolution": ("tiles", lambda b: b.conv(b.given(1, 6, 9, 8), b.weights(10, 3, 3, 3), group=2, pads=[1] * 4)),
    "attention": ("attention", attention),
    "one_query": ("one query", one_query),
    "narrow_layers": ("in registers", narrow_layers),
}  # fmt: skip


def check(name, device, **options):
    """Compares a case with the reference, and returns the schedules of its kernels."""
    b = Network()
    b.output("y", CASES[name][1](b))
    precision = "fp16" if name == "narrow_layers" else "model"
    model = marquet.load(b, device, precision=precision, **options)
    found, expected = model.run(b.feeds)["y"], marquet.load(b, "reference").run(b.feeds)["y"]
    if expected.dtype == np.float32:
        tolerance = 5e-3 if precision == "fp16" else 1e-5
        np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * np.abs(expected).max(), err_msg=name)
    else:
        np.testing.assert_array_equal(found, expected, err_msg=name)
    return [kernel["schedule"] for segment in model.report()["segments"] for kernel in segment["kernels"]]
