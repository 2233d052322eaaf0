"""What ONNX's node tests leave out, against ONNX Runtime: mixed attributes, early opsets and its own operators."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from small_models import Graph, Random, kernels_of

import marquet

MICROSOFT = {"domain": "com.microsoft"}
SWEEPS = {}


def sweep(count, opset=21, steps=0):
    """Registers a function that draws one case: it adds nodes to a graph and returns their outputs."""

    def register(function):
        SWEEPS[function.__name__] = function, count, opset, steps
        return function

    return register


def window(r, rank):
    kernel = r.between(1, 3, rank)
    pads = [r.between(0, extent - 1) for extent in kernel * 2]
    return {"kernel_shape": kernel, "strides": r.between(1, 3, rank), "dilations": r.between(1, 2, rank), "pads": pads}


def image(g, r, channels, rank):
    return g.input(r.reals(r.between(1, 2), channels, *r.between(5, 9, rank)), r.one_of((), (0,), (0, 2)))


@sweep(40)
def convolution(g, r):
    rank, groups, inputs, outputs = r.between(1, 3, 4)
    options = window(r, rank)
    weights = r.reals(groups * outputs, inputs, *options["kernel_shape"])
    return g.Conv(image(g, r, groups * inputs, rank), weights, r.reals(groups * outputs), group=groups, **options)


@sweep(40)
def transposed_convolution(g, r):
    rank, groups, inputs, outputs = r.between(1, 3, 4)
    options = window(r, rank)
    options["output_padding"] = [r.between(0, stride - 1) for stride in options["strides"]]
    x, weights = image(g, r, groups * inputs, rank), r.reals(groups * inputs, outputs, *options["kernel_shape"])
    return g.ConvTranspose(x, weights, r.reals(groups * outputs), group=groups, **options)


@sweep(40)
def pool(g, r):
    rank = r.between(1, 3)
    options = window(r, rank) | {"ceil_mode": r.between(0, 1)}
    if r.between(0, 1):
        return g.MaxPool(image(g, r, 2, rank), outputs=2, **options)
    return g.AveragePool(image(g, r, 2, rank), count_include_pad=r.between(0, 1), **options)


@sweep(8)
def large_pool(g, r):
    options = {"kernel_shape": r.between(6, 9, 2), "strides": r.between(1, 3, 2), "pads": r.between(0, 4, 4)}
    x = g.input(r.reals(1, 2, *r.between(12, 20, 2)))
    if r.between(0, 1):
        return g.MaxPool(x, outputs=2, ceil_mode=r.between(0, 1), **options)
    return g.AveragePool(x, count_include_pad=r.between(0, 1), **options)


@sweep(40)
def resize(g, r):
    modes = {
        "mode": r.one_of("nearest", "linear", "cubic"),
        "nearest_mode": r.one_of("floor", "ceil", "round_prefer_floor", "round_prefer_ceil"),
        "coordinate_transformation_mode": r.one_of("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"),
    }
    scales = np.float32([1, 1, r.one_of(0.5, 1.5, 2, 3), r.one_of(0.75, 1, 2, 4)])
    return g.Resize(image(g, r, 2, 2), None, scales, **modes)


@sweep(12)
def detection(g, r):
    corners = np.abs(r.reals(40, 2)) * 4 + np.float32(r.between(0, 2, 40))[:, None] * r.one_of(0, 50)
    boxes = np.concatenate([corners, corners + np.abs(r.reals(40, 2)) * 5], 1)
    limits = np.int64([r.one_of(5, 99)]), np.float32([r.one_of(0, 0.2)])
    options = {"sampling_ratio": r.between(0, 3), "mode": r.one_of("avg", "max"), "output_height": 2, "output_width": 3}
    scores, centred = g.input(r.reals(1, 2, 40)), r.between(0, 1)
    return [
        g.NonMaxSuppression(g.input(boxes[None]), scores, *limits, center_point_box=centred),
        g.RoiAlign(g.input(r.reals(2, 5, 9, 9)), g.input(boxes), np.int64(r.between(0, 1, 40)), **options),
    ]


@sweep(12, opset=10)
def early_opsets(g, r):
    x = image(g, r, 4, 2)
    return [
        g.Softmax(x, axis=r.between(0, 3)),
        g.Hardmax(x, axis=r.between(0, 3)),
        g.Resize(x, np.float32([1, 1, 2, 1.5]), mode=r.one_of("nearest", "linear")),
        g.Pad(x, pads=[0, 0, 1, 2, 0, 0, 3, 0], mode=r.one_of("constant", "reflect", "edge"), value=1.5),
        g.Clip(x, min=-0.5),
        g.ReduceSum(x, axes=[r.between(0, 3)]),
        g.Squeeze(g.Unsqueeze(x, axes=[1, 3]), axes=[3]),
        *g.Split(x, axis=1, split=[1, 3], outputs=2),
    ]


@sweep(30)
def recurrent(g, r):
    operator, gates = r.one_of(("RNN", 1), ("GRU", 3), ("LSTM", 4))
    direction, count = r.one_of(("forward", 1), ("reverse", 1), ("bidirectional", 2))
    weights = [r.reals(count, gates * 4, 5), r.reals(count, gates * 4, 4), r.reals(count, gates * 8)]
    lengths = r.one_of(None, g.input(np.int32(r.between(1, 6, 3))))
    states = [g.input(r.reals(count, 3, 4)) for _ in range(2 if operator == "LSTM" else 1)]
    options = {"GRU": {"linear_before_reset": r.between(0, 1)}, "LSTM": {"input_forget": r.between(0, 1)}}
    inputs = [g.input(r.reals(6, 3, 5), (0,)), *weights, lengths, *states]
    add = getattr(g, operator)
    return add(*inputs, hidden_size=4, direction=direction, outputs=1 + len(states), **options.get(operator, {}))


@sweep(6)
def einsum(g, r):
    extents = dict(zip("abcde", r.between(2, 5, 5), strict=True))
    equations = ["ab,bc->ca", "abc,adc->abd", "aab,bc", "ab,bc,cd->ad", "abcd,aecd->acbe", "a,b->ab"]
    return [
        g.Einsum(
            *(g.input(r.reals(*map(extents.get, term))) for term in equation.partition("-")[0].split(",")),
            equation=equation,
        )
        for equation in equations
    ]


@sweep(20, steps=1)
def quantized_convolution(g, r):
    rank, groups, inputs, outputs = r.between(1, 2), *r.between(1, 3, 3)
    options = window(r, rank) | {"group": groups}
    x, zero = g.input(r.codes(np.uint8, 2, groups * inputs, *[7] * rank)), r.codes(np.uint8)
    weights = r.codes(np.uint8, groups * outputs, inputs, *options["kernel_shape"])
    weight_zero, bias = r.codes(np.uint8), np.int32(r.between(-999, 999, groups * outputs))
    scales = r.one_of(r.scales(), r.scales(groups * outputs))
    return [
        g.QLinearConv(x, r.scales(), zero, weights, scales, weight_zero, 0.2, np.uint8(120), bias, **options),
        g.ConvInteger(x, weights, zero, weight_zero, **options),
    ]


@sweep(6, steps=1)
def quantized_products(g, r):
    x, zero = g.input(r.codes(np.uint8, 5, 24)), r.codes(np.uint8)
    weights, scales, zeros = r.codes(np.uint8, 24, 7), r.scales(7), r.codes(np.uint8, 7)
    bias = np.int32(r.between(-999, 999, 7))
    return [
        g.MatMulInteger(x, weights, zero, zeros),
        g.QLinearMatMul(x, 0.02, zero, weights, scales, zeros, 0.5, np.uint8(130)),
        g.QGemm(x, 0.02, zero, weights.T, scales, zeros, bias, transB=1, alpha=0.5, **MICROSOFT),
        g.QGemm(x, 0.02, zero, weights, scales, zeros, bias, 0.5, np.uint8(130), **MICROSOFT),
        g.MatMulIntegerToFloat(x, weights, 0.02, scales, zero, zeros, r.reals(7), **MICROSOFT),
        g.DynamicQuantizeMatMul(g.input(r.reals(2, 5, 24)), weights, scales, zeros, r.reals(7), **MICROSOFT),
    ]


@sweep(4, steps=1)
def quantized_layers(g, r):
    dtype = r.one_of(np.uint8, np.int8)
    x, y = ([g.input(r.codes(dtype, 2, 3, 6, 6)), r.scales(), r.codes(dtype)] for _ in range(2))
    result = [r.scales(), r.codes(dtype)]
    return [
        g.QLinearAdd(*x, *y, *result, **MICROSOFT),
        g.QLinearMul(*x, *y, *result, **MICROSOFT),
        g.QLinearConcat(*result, *x, *y, axis=1, **MICROSOFT),
        g.QLinearWhere(r.reals(6) > 0, *x, *y, *result, **MICROSOFT),
        g.QLinearSigmoid(*x, *result, **MICROSOFT),
        g.QLinearLeakyRelu(*x, *result, alpha=0.2, **MICROSOFT),
        g.QLinearSoftmax(*x, 1 / 256, dtype(np.iinfo(dtype).min), axis=-1, opset=13, **MICROSOFT),
        g.QLinearAveragePool(*x, *result, kernel_shape=[3, 3], channels_last=r.between(0, 1), **MICROSOFT),
        g.QLinearGlobalAveragePool(*x, *result, channels_last=r.between(0, 1), **MICROSOFT),
    ]


@sweep(12)
def narrow_weights(g, r):
    bits, depth = r.one_of(4, 8), r.one_of(64, 80)
    blocks, options = -(-depth // 32), {"bits": bits, "block_size": 32, **MICROSOFT}
    zeros = r.one_of(None, r.codes(np.uint8, 6, -(-blocks * bits // 8)))
    packed, scales = r.codes(np.uint8, 6, blocks, 4 * bits), r.scales(6, blocks)
    table = packed.reshape(6, -1)
    return [
        g.MatMulNBits(g.input(r.reals(2, 3, depth)), packed, scales, zeros, None, r.reals(6), K=depth, N=6, **options),
        g.GatherBlockQuantized(table, g.input(np.int64([[5, 0, -2]])), scales, zeros, **options),
    ]


def key_mask(g, r, batch, queries, keys):
    flags = np.int32(r.reals(batch, queries, keys) > -1) | np.int32(np.arange(keys) == 0)
    return r.one_of(None, *(g.input(mask) for mask in (flags, flags[:, 0].copy(), np.int32(r.between(1, keys, batch)))))


@sweep(16)
def packed_attention(g, r):
    past = r.one_of(0, 3)
    inputs = [g.input(r.reals(2, 4, 10)), r.reals(10, 36) / 3, r.reals(36), key_mask(g, r, 2, 4, 4 + past)]
    inputs += [g.input(r.reals(2, 2, 3, past, 4))] if past else [None, r.one_of(None, r.reals(1, 3, 4, 4))]
    return g.Attention(*inputs, num_heads=3, unidirectional=r.between(0, 1), outputs=2 if past else 1, **MICROSOFT)


@sweep(16)
def multi_head_attention(g, r):
    past = r.one_of(0, 3)
    inputs = [*(g.input(r.reals(2, 4, 12)) for _ in range(3)), r.one_of(None, r.reals(36))]
    inputs += [key_mask(g, r, 2, 4, 4 + past), r.one_of(None, r.reals(2, 1, 4, 4 + past))]
    inputs += [g.input(r.reals(2, 3, past, 4)) for _ in range(2 if past else 0)]
    options = {"num_heads": 3, "unidirectional": r.between(0, 1), "outputs": 3 if past else 1}
    return g.MultiHeadAttention(*inputs, **options, **MICROSOFT)


@sweep(24)
def group_query_attention(g, r):
    queries, past = r.one_of((5, 0), (1, 6))
    parts = r.one_of([64, 32, 32], [128, None, None])
    inputs = [width and g.input(r.reals(2, queries, width)) for width in parts]
    inputs += [g.input(r.reals(2, 2, past, 16), (2,)) for _ in range(2)]
    inputs += [g.input(np.int32([past + queries - 1] * 2)), g.input(np.array(past + queries, np.int32))]
    rotary = r.between(0, 1)
    inputs += [r.reals(9, 8) if rotary else None for _ in range(2)] + [None, None, r.one_of(None, r.reals(4))]
    options = {
        "do_rotary": rotary,
        "rotary_interleaved": r.between(0, 1),
        "local_window_size": r.one_of(-1, 3),
        "softcap": r.one_of(0.0, 2.0),
    }
    return g.GroupQueryAttention(*inputs, num_heads=4, kv_num_heads=2, outputs=3, **options, **MICROSOFT)


@sweep(8)
def rotary_embedding(g, r):
    x, positions = r.one_of(r.reals(2, 3, 32), r.reals(2, 4, 3, 8)), r.one_of([2], [[0, 4, 1], [5, 6, 7]])
    tables = r.reals(9, 4), r.reals(9, 4)
    return g.RotaryEmbedding(
        g.input(x), g.input(np.int64(positions)), *tables, interleaved=r.between(0, 1), **MICROSOFT
    )


@sweep(2)
def fused_layers(g, r):
    x, y, (gain, bias, offset) = g.input(r.reals(2, 5, 8)), g.input(r.reals(2, 5, 8)), r.reals(3, 8)
    ids, segments = g.input(np.int32([[1, 6, 2], [0, 3, 3]])), g.input(np.int32([[0, 1, 1], [0, 0, 1]]))
    tables = r.reals(7, 8), r.reals(4, 8), r.reals(2, 8)
    return [
        g.SkipLayerNormalization(x, y, gain, bias, offset, **MICROSOFT),
        g.SkipSimplifiedLayerNormalization(x, y, gain, **MICROSOFT),
        g.SimplifiedLayerNormalization(x, gain, axis=-1, epsilon=1e-3),
        *g.EmbedLayerNormalization(
            ids, segments, *tables, gain, bias, np.int32([[1, 1, 0]] * 2), outputs=2, **MICROSOFT
        ),
        g.Gelu(x, **MICROSOFT),
        g.BiasGelu(x, bias, **MICROSOFT),
        g.FastGelu(x, bias, **MICROSOFT),
        g.QuickGelu(x, **MICROSOFT),
        g.FusedMatMul(x, y, transB=1, alpha=0.5, **MICROSOFT),
    ]


@pytest.mark.parametrize("name", SWEEPS)
def test_against_onnx_runtime(name, device, request):
    function, count, opset, steps = SWEEPS[name]
    # Devices that compile their kernels get one case of each kind, unless the run is long.
    for seed in range(count if device in ("reference", "cpu") or request.config.getoption("long") else 1):
        graph = Graph(opset)
        try:
            graph.check(function(graph, Random(seed)), device, steps=steps)
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise


def test_inverse_trigonometry_is_accurate_to_a_few_units_in_the_last_place(device):
    sizes = np.concatenate([np.linspace(0, 1, 999), np.geomspace(1e-30, 1e30, 999), 1 - np.geomspace(1e-7, 1, 99)])
    graph, x = Graph(), np.float32([*sizes, *-sizes, np.inf, -np.inf, np.nan])
    name = graph.input(x)
    model = marquet.load(graph.model([graph.Atan(name), graph.Asin(name), graph.Acos(name)]), device)
    with np.errstate(invalid="ignore"):
        expected = [function(x.astype(np.float64)) for function in (np.arctan, np.arcsin, np.arccos)]
    np.testing.assert_allclose(list(model.run(graph.feeds).values()), expected, rtol=4e-7)


@pytest.mark.parametrize("device", ["cpu"], indirect=True)
def test_the_steps_of_a_recurrent_layer_share_their_weights(device):
    graph, r = Graph(), Random(0)
    weights = r.reals(2, 1, 256, 64) / 8
    output = graph.LSTM(graph.input(r.reals(50, 1, 64)), *weights, hidden_size=64)
    model = marquet.load(graph.model(output), device, memory_limit=4 * weights.nbytes)
    np.testing.assert_allclose(model.run(graph.feeds)[output], graph.expected(output)[0], atol=1e-5)


@pytest.mark.parametrize(
    ("operator", "gates", "direction", "layout"),
    [("LSTM", 4, "bidirectional", 0), ("GRU", 3, "reverse", 1), ("RNN", 1, "forward", 0)],
)
@pytest.mark.long_on_opencl
def test_a_recurrent_layer_takes_any_length_in_a_few_blocks(operator, gates, direction, layout, device):
    def layer(length, free_axes):
        g, r, count = Graph(), Random(0), 1 + (direction == "bidirectional")
        weights = [r.reals(count, gates * 4, 5), r.reals(count, gates * 4, 4) / 2, r.reals(count, gates * 8)]
        x, ends = np.moveaxis(r.reals(length, 3, 5), 0, layout), np.int32([length, length // 3, length // 2])
        options = {"hidden_size": 4, "direction": direction, "layout": layout, "outputs": 2 + (operator == "LSTM")}
        return g, getattr(g, operator)(g.input(x.copy(), free_axes), *weights, g.input(ends), **options)

    g, outputs = layer(2, (layout,))
    model = marquet.load(g.model(outputs), device)
    for length in (63, 64, 0, 37, 5):
        g, outputs = layer(length, ())
        unrolled = marquet.load(g.model(outputs), "reference")
        found, expected = model.run(g.feeds), unrolled.run(g.feeds)
        assert not unrolled.report()["host_nodes"]
        for name in outputs:
            np.testing.assert_allclose(found[name], expected[name], atol=1e-5, strict=True)
    compilations = model.report()["compilations"]
    model.run(layer(20000 + 31, ())[0].feeds)
    assert model.report()["compilations"] == compilations


@pytest.mark.long_on_opencl
def test_linear_attention_carries_its_state_between_blocks(device):
    g, r = Graph(opset=27), Random(0)
    query, key, value = (g.input(r.reals(2, 70, 8) / 3) for _ in range(3))
    decay, rate = g.input(-np.abs(r.reals(2, 70, 8))), g.input(r.scales(2, 70, 2) * 20)
    outputs = g.LinearAttention(query, key, value, None, decay, rate, q_num_heads=2, kv_num_heads=2, outputs=2)
    model = g.check(outputs, device, ReferenceEvaluator(g.model(outputs)).run(None, g.feeds))
    assert len(model.report()["host_nodes"]) == 1


@pytest.mark.parametrize("device", ["cpu"], indirect=True)
def test_a_recurrent_state_is_kept_between_runs_of_many_blocks(device):
    g, r = Graph(), Random(0)
    whole = r.reals(90, 2, 5)
    x, first = g.input(whole, (0,)), g.input(np.zeros((1, 2, 4), np.float32))
    weights = g.Neg(r.reals(1, 12, 5)), g.Tanh(g.input(r.reals(1, 12, 4)))
    outputs = g.GRU(g.Relu(x), *weights, None, None, first, hidden_size=4, outputs=2)
    model = marquet.load(g.model(outputs), device, keep={first: outputs[1]})
    others = {name: array for name, array in g.feeds.items() if name != first}
    parts = [model.run(others | {x: part})[outputs[0]] for part in np.split(whole, [1, 41, 42])]
    np.testing.assert_allclose(np.concatenate(parts), g.expected(outputs)[0], atol=1e-5)


@pytest.mark.parametrize(("other_axis", "reductions"), [(1, 1), (0, 2)])
@pytest.mark.parametrize("device", ["cpu", "opencl", "cuda"], indirect=True)  # The reference fuses nothing.
def test_two_folds_of_one_input_share_a_kernel(other_axis, reductions, device):
    g = Graph()
    x = g.input(Random(0).reals(40, 40))
    model = g.check([g.ReduceMin(x, [1]), g.ReduceMax(x, [other_axis])], device)
    assert [kernel["kind"] for kernel in kernels_of(model)] == ["reduce"] * reductions


@pytest.mark.parametrize(("side", "kernels"), [(20, 2), (2, 1)])
@pytest.mark.parametrize("device", ["cpu"], indirect=True)
def test_an_image_is_transposed_only_if_it_is_sampled_often(side, kernels, device):
    g, r = Graph(), Random(0)
    model = g.check(g.GridSample(g.input(r.reals(1, 24, 15, 15)), g.input(r.reals(1, side, side, 2))), device)
    assert len(kernels_of(model)) == kernels


@pytest.mark.parametrize("operator", ["RoiAlign", "MaxRoiPool"])
def test_new_regions_compile_nothing(operator, device):
    def pooling(seed):
        g, r = Graph(), Random(seed)
        x, starts = g.input(r.reals(2, 17, 40, 40)), np.abs(r.reals(6, 2)) * 5
        boxes = np.hstack([starts, starts + np.linspace(1, 16 + 2 * seed, 6, dtype=np.float32)[:, None]])
        images = np.arange(6) % 2
        if operator == "RoiAlign":
            return g, g.RoiAlign(x, g.input(boxes), images, output_height=3, output_width=3)
        return g, g.MaxRoiPool(x, g.input(np.c_[images, boxes].astype(np.float32)), pooled_shape=[3, 3])

    g, output = pooling(0)
    model = g.check(output, device)
    compilations = model.report()["compilations"]
    for g, output in map(pooling, (1, 2, 3)):
        np.testing.assert_allclose(model.run(g.feeds)[output], g.expected(output)[0], atol=1e-5)
    assert model.report()["compilations"] == compilations


@pytest.mark.parametrize("length", [1, 7, 400, 1024])
def test_fourier_transforms(length, device):
    graph, x = Graph(), Random(0).reals(3, length, 2)
    numbers = x[..., 0] + 1j * x[..., 1].astype(np.float64)
    outputs = [graph.DFT(graph.input(x), inverse=inverse) for inverse in (0, 1)]
    spectra = np.fft.fft(numbers), np.fft.ifft(numbers)
    graph.check(outputs, device, [np.stack([z.real, z.imag], -1).astype(np.float32) for z in spectra])


# The elements and bytes of a block.
PACKED_FORMATS = {
    "q1_0": (128, 18),
    "q2_0": (64, 18),
    "q4_0": (32, 18),
    "q4_1": (32, 20),
    "q5_0": (32, 22),
    "q5_1": (32, 24),
    "q8_0": (32, 34),
    "q8_1": (32, 36),
    "q2_k": (256, 84),
    "q3_k": (256, 110),
    "q4_k": (256, 144),
    "q5_k": (256, 176),
    "q6_k": (256, 210),
    "q8_k": (256, 292),
    "iq4_nl": (32, 18),
    "iq4_xs": (256, 136),
    "tq1_0": (256, 54),
    "tq2_0": (256, 66),
    "mxfp4": (32, 17),
    "nvfp4": (64, 36),
}


@pytest.mark.parametrize("name", PACKED_FORMATS)
@pytest.mark.parametrize("device", ["cpu", "reference"], indirect=True)
def test_packed_blocks_decode_exactly(name, device):
    graph, (elements, size) = Graph(29), PACKED_FORMATS[name]
    x = graph.input(Random(0).codes(np.uint8, 64 * size))
    model = graph.model(graph.DequantizePacked(x, format=f"gguf:{name}", shape=[64, elements]))
    with np.errstate(all="ignore"):
        expected = ReferenceEvaluator(model).run(None, graph.feeds)
    np.testing.assert_array_equal(list(marquet.load(model, device).run(graph.feeds).values()), expected)
