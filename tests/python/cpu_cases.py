"""Small networks that between them reach every CPU kernel, at sizes that fill no vector or tile evenly."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import marquet


class Draft(marquet.Builder):
    """A builder that makes seeded data for its inputs and weights."""

    def __init__(self):
        super().__init__()
        self.random, self.inputs = np.random.default_rng(0), {}

    def data(self, *shape, dtype="float32"):
        if dtype == "float32":
            return self.random.standard_normal(shape, np.float32)
        return self.random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)

    def given(self, data):
        name = f"x{len(self.inputs)}"
        self.inputs[name] = data
        return self.input(name, data.dtype, data.shape)

    def any(self, *shape, dtype="float32"):
        return self.given(self.data(*shape, dtype=dtype))

    def layer(self, x, outputs, *window, group=1, **options):
        channels = x.shape[1] // group
        weights = self.data(outputs, channels, *window) / np.float32(np.sqrt(channels * np.prod(window)))
        options.setdefault("pads", [size // 2 for size in window] * 2)
        return self.op("Conv", x, weights, self.data(outputs), group=group, **options)

    def codes(self, x, scale, zero):
        return self.op("QuantizeLinear", x, np.float32(scale), zero)

    def rounded(self, x, scale, zero):
        return self.op("DequantizeLinear", self.codes(x, scale, zero), np.float32(scale), zero)


@dataclass
class Case:
    write: Callable
    schedule: str  # A pattern for one of its schedules.
    tolerance: float  # Relative to the largest finite value.
    precision: str

    def draft(self):
        draft = Draft()
        draft.output("y", self.write(draft))
        return draft


CASES = {}


def case(schedule, tolerance=1e-5, precision="model"):
    def enrol(write):
        CASES[write.__name__] = Case(write, schedule, tolerance, precision)

    return enrol


def with_holes(image):
    image[0, 0, 5, 6], image[0, 1, 0, 0], image[0, 2, -1, -3] = np.nan, np.inf, -np.inf
    return image


@case("f32 panels|pairs")
def deep_product(b):
    return b.op("Relu", b.op("MatMul", b.any(37, 2101), b.data(2101, 83)) + b.data(83) + b.any(37, 83))


@case("f32 panels|pairs")
def rows_and_columns_of_any_size(b):
    rows, columns = (np.float32(10) ** b.random.integers(-12, 13, shape).astype(np.float32) for shape in [(41, 1), 99])
    x, weights = np.abs(b.data(41, 200)) * rows, b.data(200, 99) * columns
    x[7], weights[:, 5] = 0, 0
    return b.op("MatMul", b.given(x), weights) / b.given(rows * columns)


@case("f32 panels|pairs")
def extreme_rows(b):
    sizes = np.ones((60, 1), np.float32)
    sizes[:4, 0] = 1e-30, 1e-18, 1e18, 1e35
    x = b.data(60, 100) * sizes
    x[50, 4], x[51, 5], x[52, 7:9] = np.nan, np.inf, [-np.inf, np.inf]
    return b.op("MatMul", b.given(x), b.data(100, 70)) / b.given(sizes)


@case("f32 panels")
def ignored_input(b):
    x, weights = b.data(20, 100), b.data(100, 70)
    x[:, 31], weights[31] = 1e9, 0
    return b.op("MatMul", b.given(x), weights)


@case("f32 panels", 0)
def permutation(b):
    return b.op("MatMul", b.any(20, 100), b.random.permutation(np.eye(100, dtype=np.float32)))


@case("f32 panels|pairs")
def strided_groups(b):
    return b.layer(b.any(1, 46, 27, 25), 134, 3, 3, group=2, strides=[2, 2])


@case("f32 panels|pairs")
def strided_points_for_many_panels(b):
    return b.layer(b.layer(b.any(1, 3, 28, 28), 256, 1, 1), 1024, 1, 1, strides=[2, 2])


@case("f32 panels")
def batched_product(b):
    return b.op("MatMul", b.any(3, 19, 45), b.op("Transpose", b.any(3, 70, 45), perm=[0, 2, 1]))


@case("f32 panels")
def strided_stem(b):
    return b.op("HardSwish", b.layer(b.any(2, 3, 37, 41), 21, 5, 5, strides=[2, 2]))


@case("f32 panels")
def dilated_groups(b):
    return b.layer(b.any(1, 38, 17, 15), 22, 3, 3, group=2, dilations=[2, 3])


@case("f32 panels")
def transposed_convolution(b):
    y = b.op("ConvTranspose", b.any(2, 20, 7, 9), b.data(20, 24, 2, 2), b.data(24), strides=[2, 2])
    return b.op("DepthToSpace", b.layer(b.op("Relu", y), 27, 1, 1), blocksize=3, mode="CRD")


@case("tap by tap")
def wide_dilation(b):
    x = b.layer(b.any(2, 3, 11, 17), 134, 1, 1)
    return b.op("Relu", b.layer(x, 42, 3, 3, group=2, dilations=[12, 6], pads=[12, 6, 12, 5], strides=[1, 2]))


@case("Winograd F.4x4")
def large_winograd_tiles(b):
    return b.op("Tanh", b.layer(b.any(2, 35, 31, 30), 70, 3, 3))


@case("Winograd F.2x2")
def small_winograd_tiles(b):
    return b.layer(b.any(1, 150, 8, 8), 150, 3, 3)


@case("Winograd")
def volume(b):
    return b.layer(b.any(1, 18, 5, 15, 16), 19, 3, 3, 3)


@case("Winograd")
def holes_stay_in_their_windows(b):
    return b.layer(b.given(with_holes(b.data(1, 32, 24, 24))), 32, 3, 3)


@case("vector map")
def few_outputs(b):
    return b.layer(b.given(with_holes(b.data(1, 40, 30, 33))), 1, 7, 7)


@case("depthwise")
def depthwise_with_multiplier(b):
    return b.layer(b.any(2, 37, 13, 14), 74, 5, 3, group=37, strides=[1, 2])


@case("small groups")
def pairs_of_channels(b):
    return b.layer(b.any(1, 74, 13, 14), 74, 3, 3, group=37)


@case("pointwise, depthwise, pointwise")
def inverted_residual(b):
    x = b.layer(b.any(1, 5, 29, 31), 22, 1, 1)
    wide = b.layer(x, 75, 1, 1)
    wide = b.op("Relu", b.layer(wide * b.op("Sigmoid", wide), 75, 3, 3, group=75))
    return b.layer(wide, 22, 1, 1) + x


@case("pointwise, depthwise, pointwise")
def wide_block(b):
    x = b.layer(b.any(1, 5, 19, 21), 100, 1, 1)
    return b.layer(b.layer(b.op("Relu", b.layer(x, 150, 1, 1)), 150, 3, 3, group=150), 100, 1, 1) + x


@case("fused attention")
def masked_attention(b):
    mask = np.triu(np.full((53, 71), -np.inf, np.float32), 19)
    scores = b.op("MatMul", b.any(3, 53, 20), b.any(3, 20, 71)) * 0.25 + mask
    return b.op("MatMul", b.op("Softmax", scores), b.any(3, 71, 36))


@case("fused attention")
def windows_with_two_biases(b):
    scores = b.op("MatMul", b.any(4, 3, 49, 32), b.any(4, 3, 32, 49)) * 0.17 + b.data(3, 49, 49) + b.any(4, 1, 49, 49)
    return b.op("Transpose", b.op("MatMul", b.op("Softmax", scores), b.any(4, 3, 49, 24)), perm=[0, 2, 1, 3])


@case("fused attention")
def one_query(b):
    scores = b.op("MatMul", b.any(3, 1, 32), b.op("Transpose", b.any(3, 71, 32), perm=[0, 2, 1])) + b.any(71)
    return b.op("MatMul", b.op("Softmax", scores), b.any(3, 71, 80))


@case("bit", 0)
def unsigned_bytes_do_not_saturate(b):
    x, weights = b.data(35, 2300, dtype="uint8"), b.data(2300, 77, dtype="int8")
    x[0], weights[:, 0], weights[:, 1] = 255, 127, -128
    return b.op("MatMulInteger", b.given(x), weights, np.uint8(3))


@case("bit", 0)
def signed_bytes(b):
    x = b.any(1, 21, 13, 15, dtype="int8")
    return b.op("ConvInteger", x, b.data(40, 21, 3, 3, dtype="int8"), np.int8(-7), pads=[1] * 4)


@case("bit", 0)
def quantized_image(b):
    x = b.codes(b.any(2, 3, 23, 37), 0.03, np.uint8(120))
    return b.op("ConvInteger", x, b.data(20, 3, 5, 5, dtype="int8"), np.uint8(120), pads=[2] * 4, strides=[2, 2])


@case("bit", 0)
def one_row_of_bytes(b):
    return b.op("MatMulInteger", b.any(1, 31, dtype="uint8"), b.data(31, 33, dtype="int8"))


@case("16-bit", 0)
def unsigned_weights(b):
    return b.op("MatMulInteger", b.any(9, 67, dtype="uint8"), b.any(67, 33, dtype="uint8"))


@case("vector map", 0)
def quantizing_rounds_ties_to_even(b):
    ties = (np.arange(-150, 150, dtype=np.float32) + 0.5) * np.float32(0.0437)
    around = [ties, np.nextafter(ties, np.float32(9)), np.nextafter(ties, np.float32(-9)), [np.nan, np.inf, -np.inf]]
    return b.codes(b.given(np.concatenate(around, dtype=np.float32)), 0.0437, np.int8(5))


@case("bit", 0)
def requantized_layer(b):
    x = b.op("DequantizeLinear", b.any(1, 21, 9, 11, dtype="uint8"), np.float32(2**-5), np.uint8(131))
    scales = np.float32(2) ** b.random.integers(-9, -6, 37).astype(np.float32)
    weights = b.op("DequantizeLinear", b.data(37, 21, 1, 1, dtype="int8"), scales, axis=0)
    return b.codes(b.op("Relu", b.op("Conv", x, weights)), 0.07, np.uint8(9))


def exact_layer(b, x, outputs, *window, group=1, **options):
    """Its scales are powers of two, so that the reference's sums of floats are exact too."""
    weights = b.data(outputs, x.shape[1] // group, *window, dtype="int8")
    scales = np.float32(2) ** b.random.integers(-11, -8, outputs).astype(np.float32)
    weights = b.op("DequantizeLinear", weights, scales, axis=0)
    return b.op("Conv", x, weights, group=group, pads=[size // 2 for size in window] * 2, **options)


@case("depthwise", 0)
def quantized_block(b):
    x = b.rounded(exact_layer(b, b.rounded(b.any(2, 3, 21, 19), 2**-5, np.uint8(120)), 64, 3, 3), 2**-4, np.uint8(99))
    y = b.rounded(exact_layer(b, x, 64, 3, 3), 2**-2, np.int8(-9))
    y = b.rounded(b.op("HardSwish", y), 2**-3, np.int8(-100))
    y = b.rounded(exact_layer(b, y, 64, 3, 3, group=64), 2**-4, np.uint8(131))
    y = b.rounded(b.op("Relu", y + x), 2**-4, np.uint8(0))
    return b.codes(exact_layer(b, y, 41, 3, 3, strides=[2, 2]), 0.3, np.int8(5))


@case("panels|pairs|bf16", 1e-2, "bf16")
def narrow_block(b):
    x = b.layer(b.any(2, 3, 13, 15), 32, 5, 5)
    y = b.layer(b.op("Relu", b.layer(x, 32, 3, 3) + x), 45, 3, 3, strides=[2, 2])
    return b.layer(b.op("Gelu", y), 33, 1, 1, strides=[2, 1])


@case("vector map", 0)
def function_of_a_byte(b):
    x = b.op("DequantizeLinear", b.given(np.arange(-128, 128, dtype=np.int8)), np.float32(0.05), np.int8(9))
    return b.codes(x * b.rounded(b.op("Sigmoid", x), 1 / 255, np.uint8(0)), 0.03, np.int8(-100))


@case("panels|pairs|bf16", 1e-2, "bf16")
def narrow_floats(b):
    return b.layer(b.op("Relu", b.layer(b.any(1, 27, 9, 11), 1100, 3, 3, strides=[2, 1])), 45, 1, 1)


def nibble_product(b, rows, has_zeros):
    zeros = [b.data(1100, 8, dtype="uint8")] if has_zeros else []
    operands = [b.any(rows, 488), b.data(1100, 16, 16, dtype="uint8"), b.data(1100, 16), *zeros]
    return b.op("com.microsoft.MatMulNBits", *operands, K=488, N=1100, bits=4, block_size=32)


@case("4-bit")
def one_row_of_nibbles(b):
    return nibble_product(b, 1, True)


@case("4-bit")
def many_rows_of_nibbles(b):
    return nibble_product(b, 11, False)


@case("vector map")
def functions(b):
    x = b.any(7, 149)
    terms = [
        b.op(name, x) for name in ("Erf", "Exp", "Sin", "Cos", "Softplus", "Elu", "Round", "Floor", "Atan", "Gelu")
    ]
    return b.stack([*terms, b.op("Pow", b.op("Abs", x), np.float32(0.3)), x.astype("float16").astype("float32")])


@case("vector map")
def gelu_of_extremes(b):
    return b.op("Gelu", b.given(np.array([*np.linspace(-7, 7, 500), np.nan, np.inf, -1e30], np.float32)))


@case("vector map", 0)
def gathers_and_transposes(b):
    rows = b.op("Gather", b.any(50, 3, 37), b.given(b.random.integers(-50, 50, 41)))
    return b.op("Pad", b.op("Transpose", rows, perm=[2, 1, 0]), [1, 0, 2, 0, 1, 3], mode="reflect")


@case("vector map", 0)
def pooling(b):
    return b.max_pool(b.given(with_holes(b.data(1, 19, 21, 23))), [3, 3], pads=[1] * 4, strides=[2, 2])


@case("fold down columns")
def column_sums(b):
    return b.op("ReduceSum", b.any(2, 301, 45), [1])


@case("fold along rows", 0)
def largest_positions(b):
    return b.op("ArgMax", b.any(5, 4999), axis=1)


@case("vector rows")
def normalized_rows(b):
    return b.op("LogSoftmax", b.op("LayerNormalization", b.any(29, 173), b.data(173), b.data(173)))


@case("sorted rows", 0)
def best_of_many(b):
    return b.top_k(b.any(3, 999, dtype="int8"), 7)[1]


@case("sorted rows", 0)
def best_of_many_floats(b):
    x = b.data(4, 3001).round(1)
    x[0, 2900], x[1, :200], x[2], x[3, 77] = np.nan, np.nan, np.arange(3001), -np.inf
    return b.stack([b.op_outputs("TopK", 2, b.given(x), [20], largest=largest)[1] for largest in (0, 1)])


@case("vector map")
def windows_along_rows(b):
    x = b.given(with_holes(b.data(1, 3, 9, 301)))
    pools = [
        b.op(name, x, kernel_shape=[3, 5], pads=[1, 2, 0, 4], strides=[1, stride])
        for name in ("MaxPool", "AveragePool")
        for stride in (1, 2, 3)
    ]
    return b.op("Concat", *pools, axis=3)


@case("fold along rows", 0)
def extremes_keep_nan(b):
    x = b.data(6, 333)
    x[0, 0], x[1, -1], x[2, 150], x[3, 5:7] = np.nan, np.nan, np.nan, [np.inf, -np.inf]
    rows = b.given(x)
    return b.stack([b.op(name, rows, [1]) for name in ("ReduceMin", "ReduceMax")])


@case("vector map", 0)
def quantizing_by_the_data(b):
    return b.op_outputs("DynamicQuantizeLinear", 3, b.any(7, 999))[0]


@case("vector map", 0)
def wide_integers(b):
    shifts = b.random.integers(0, 64, (2, 5, 777))
    shifts[:, :3] |= 32
    left, right = b.data(2, 5, 777, dtype="int64") >> shifts
    right[:2] = np.abs(right[:2]) + 1
    left[4, :2], right[4, :2] = np.iinfo(np.int64).min, [-1, 0]
    x, y = b.given(left), b.given(right)
    results = [b.op(name, x, y) for name in ("Add", "Mul", "Div", "Mod", "Max", "BitwiseXor")]
    narrow = [b.op("Abs", x.astype(dtype)).astype("int64") for dtype in ("int8", "int32")]
    whole = b.stack([*results, *narrow, (x.astype("float64") * 3).astype("int64"), b.op("Abs", x)])
    # A comparison of floats would miss the low bits.
    return b.op("Mod", whole, np.int64(1000003))


@case("vector map", 1e-14)
def functions_of_doubles(b):
    x = b.given(np.array([*np.linspace(-3, 3, 298), -800, 0, np.nan, np.inf, -np.inf]))
    return b.stack([b.op(name, x) for name in ("Exp", "Log", "Tanh", "Sigmoid", "Sin", "Cos", "Sqrt", "Round")])


@case("vector rows", 1e-14)
def softmax_of_doubles(b):
    return b.op("Softmax", b.given(with_holes(b.data(1, 3, 6, 37)).astype(np.float64)))


@case("vector map", 1e-6)
def powers_of_any_sign(b):
    bases, exponents = np.meshgrid(np.float32([-7.5, -1, -0.0, 0, 0.3, 9]), np.arange(1, 17, dtype=np.float32) / 2)
    x, y = b.given(bases), b.given(exponents)
    return b.op("Pow", x, y) / b.given(np.maximum(np.abs(bases), 1) ** exponents)


@case("vector map", 0)
def remainders_are_exact(b):
    divisors = b.data(999)
    multiples = divisors * b.random.integers(-9999, 9999, 999).astype(np.float32)
    return b.op("Mod", b.given(multiples), b.given(divisors), fmod=1)


@case("vector map", 0)
def narrow_transposes(b):
    turned = [b.op("Transpose", b.any(37, 53, dtype=dtype)).astype("int32") for dtype in ("uint8", "int16")]
    return b.stack([*turned, b.op("Transpose", b.any(37, 53, dtype="int64")).astype("int32")])


@case("64-bit blocks", 1e-14)
def product_of_doubles(b):
    return b.op("MatMul", b.any(2, 133, 141).astype("float64"), b.any(141, 150).astype("float64"))


@case("64-bit blocks", 0)
def product_of_integers(b):
    return b.op("MatMul", b.any(7, 33, dtype="int32"), b.any(33, 19, dtype="int32"))


@case("running totals down columns")
def running_sums(b):
    return b.op("CumSum", b.any(3, 70, 531), np.int64(1), reverse=1)


@case("ordered map", 0)
def scattered_sums(b):
    rows = b.op(
        "ScatterND", b.any(9, 150), b.given(b.random.integers(-9, 9, (300, 1))), b.any(300, 150), reduction="add"
    )
    return b.op(
        "ScatterElements", rows, b.given(b.random.integers(0, 5, (9, 70))), b.any(9, 70), axis=1, reduction="add"
    )


@case("vector map")
def sampled_image(b):
    grid = b.data(2, 13, 11, 2)
    grid[0, 0, 0] = np.nan, 1e30
    return b.op("GridSample", b.given(with_holes(b.data(2, 19, 9, 10))), b.given(grid))
