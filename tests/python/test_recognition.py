"""Functions are found however they are spelled, and their look-alikes keep their own results."""

import numpy as np
import pytest
from small_models import Graph, Random, kernels_of

import marquet

pytestmark = pytest.mark.parametrize(
    "device", ["cpu", "cuda", pytest.param("opencl", marks=pytest.mark.long)], indirect=True
)
SIZE = 16  # Of every axis, so that a wrong one still broadcasts.


def cube(g, seed=0, free_axes=()):
    return g.input(Random(seed).reals(SIZE, SIZE, SIZE) + 1, free_axes)


def mean(g, x, axes=(-1,), keep=1):
    return g.ReduceMean(x, np.int64(axes), keepdims=keep)


def square(g, x):
    return g.Mul(x, x)


def root(g, x):
    return g.Sqrt(g.Add(x, 1e-3))


def over_deviation(g, centred, axes=(-1,)):
    return g.Div(centred, root(g, mean(g, g.Pow(centred, 2.0), axes)))


def layer_norm(g, x, axes=(-1,)):
    return over_deviation(g, g.Sub(x, mean(g, x, axes)), axes)


def one_pass(g, x):
    variance = g.Max(0.0, g.Sub(mean(g, square(g, x)), square(g, mean(g, x))))
    return g.Mul(g.Sub(x, mean(g, x)), g.Mul(g.Reciprocal(root(g, variance)), Random(1).reals(SIZE)))


def distributed(g, x):
    gain, bias = Random(1).reals(2, SIZE)
    factor = g.Mul(g.Reciprocal(root(g, mean(g, square(g, g.Sub(x, mean(g, x)))))), gain)
    return g.Add(g.Mul(x, factor), g.Sub(bias, g.Mul(mean(g, x), factor)))


def by_sums(g, x, count=SIZE):
    return g.Mul(g.Pow(g.Add(1e-3, g.Mul(g.ReduceSumSquare(x, [-1]), 1 / count)), -0.5), x)


def softmax(g, x, axis=-1):
    powers = g.Exp(g.Sub(x, g.ReduceMax(x, [-1])))
    return g.Div(powers, g.ReduceSum(powers, [axis]))


def log_softmax(g, x, factor=None):
    shifted = g.Sub(x, g.ReduceMax(x, [-1]))
    return g.Sub(g.Mul(shifted, factor) if factor else shifted, g.Log(g.ReduceSum(g.Exp(shifted), [-1])))


NORMALIZATIONS = {
    "layer": layer_norm,
    "layer over two axes": lambda g, x: layer_norm(g, x, (1, 2)),
    "layer over channels": lambda g, x: layer_norm(g, x, (1,)),
    "layer after a sum": lambda g, x: layer_norm(g, g.Add(x, cube(g, 1))),
    "layer in one pass": one_pass,
    "layer distributed": distributed,
    "rms": over_deviation,
    "rms by its inverse": lambda g, x: g.Mul(x, g.Div(1.0, root(g, mean(g, square(g, x))))),
    "rms by sums": by_sums,
    "softmax": softmax,
    "log softmax": log_softmax,
}

LOOK_ALIKES = {
    "mean of another axis": lambda g, x: over_deviation(g, g.Sub(x, mean(g, x, (1,)))),
    "mean of another tensor": lambda g, x: over_deviation(g, g.Sub(x, mean(g, cube(g, 1)))),
    "mean of another row": lambda g, x: over_deviation(g, g.Sub(x, mean(g, x, keep=0))),
    "variance of another tensor": lambda g, x: g.Div(x, root(g, mean(g, square(g, cube(g, 1))))),
    "epsilon outside the root": lambda g, x: g.Div(x, g.Add(g.Sqrt(mean(g, square(g, x))), 0.1)),
    "fourth powers": lambda g, x: g.Div(x, root(g, mean(g, g.Pow(x, 4.0)))),
    "unbiased": lambda g, x: by_sums(g, x, SIZE - 1),
    "softmax summed across": lambda g, x: softmax(g, x, 1),
    "log softmax of other scores": lambda g, x: log_softmax(g, x, 2.0),
}


@pytest.mark.parametrize("name", NORMALIZATIONS)
def test_a_normalization_is_one_kernel(name, device):
    graph = Graph()
    model = graph.check(NORMALIZATIONS[name](graph, cube(graph, free_axes=(0,))), device)
    assert [kernel["kind"] for kernel in kernels_of(model)] == ["normalize"]


@pytest.mark.parametrize("name", LOOK_ALIKES)
def test_a_look_alike_keeps_its_reduction(name, device):
    graph = Graph()
    model = graph.check(LOOK_ALIKES[name](graph, cube(graph)), device)
    assert "reduce" in [kernel["kind"] for kernel in kernels_of(model)]


def erf_gate(g, x, divisor=2**0.5):
    return g.Add(g.Erf(g.Div(x, divisor)), 1.0)


def tanh_gate(g, x, power=3.0):
    return g.Add(1.0, g.Tanh(g.Mul(g.Add(x, g.Mul(g.Pow(x, power), 0.044715)), (2 / np.pi) ** 0.5)))


GELUS = {
    "half last": ("none", lambda g, x: g.Mul(g.Mul(x, erf_gate(g, x)), 0.5)),
    "half first": ("none", lambda g, x: g.Mul(g.Mul(0.5, x), erf_gate(g, x))),
    "gate halved": ("none", lambda g, x: g.Mul(x, g.Div(erf_gate(g, x), 2.0))),
    "gate multiplied out": ("none", lambda g, x: g.Mul(g.Add(g.Mul(g.Erf(g.Mul(x, 0.5**0.5)), 0.5), 0.5), x)),
    "tanh": ("tanh", lambda g, x: g.Mul(g.Mul(x, 0.5), tanh_gate(g, x))),
}


@pytest.mark.parametrize("name", GELUS)
def test_gelu_becomes_the_operator(name, device, tmp_path):
    def operations(spell, folder):
        graph = Graph()
        output = spell(graph, graph.Mul(cube(graph), cube(graph, 1)))
        graph.check(output, device)
        marquet.load(graph.model(output), device, dump_folder=folder).run(graph.feeds)
        text = next(folder.glob("*fuse_epilogues*")).read_text()
        return {word: text.count(word) for word in ("erf", "tanh", "sigmoid", "add", "multiply", "divide")}

    approximate, spelled = GELUS[name]
    expected = operations(lambda g, x: g.Gelu(x, approximate=approximate), tmp_path / "operator")
    assert operations(spelled, tmp_path / "spelled") == expected


def test_look_alikes_of_gelu_keep_their_values(device):
    g = Graph()
    x, y = cube(g), cube(g, 1)
    gates = [erf_gate(g, y), erf_gate(g, x, 1.5), g.Add(g.Erf(x), 2.0), tanh_gate(g, x, 2.0), tanh_gate(g, g.Neg(x))]
    g.check([g.Mul(g.Mul(x, half), gate) for gate in gates for half in (0.5, 0.6)], device)


def attention(g, scale=lambda g, q, k: g.Mul(g.MatMul(q, k), 0.25), mask=None, weigh=lambda g, s: g.Softmax(s)):
    def heads(seed, order):
        return g.Transpose(g.Reshape(g.input(Random(seed).reals(2, SIZE, 3 * SIZE)), [0, 0, 3, SIZE]), perm=order)

    scores = scale(g, heads(0, [0, 2, 1, 3]), heads(1, [0, 2, 3, 1]))
    return g.MatMul(weigh(g, mask(g, scores) if mask else scores), heads(2, [0, 2, 1, 3]))


def zeroing_empty_rows(g, scores):
    weights = g.Softmax(scores)
    return g.Where(g.IsNaN(weights), 0.0, weights)


def merged_heads(g, scores):
    return g.Reshape(g.Softmax(g.Reshape(scores, [6, SIZE, SIZE])), [2, 3, SIZE, SIZE])


ATTENTIONS = {
    "scaled after": {},
    "scaled before": {"scale": lambda g, q, k: g.MatMul(g.Mul(q, 0.5), g.Div(k, 2.0))},
    "by einsum": {"scale": lambda g, q, k: g.Einsum(q, k, equation="bhqd,bhdk->bhqk")},
    "with an added mask": {"mask": lambda g, s: g.Add(s, g.input(Random(3).reals(2, 1, 1, SIZE)))},
    "with a chosen mask": {"mask": lambda g, s: g.Where(np.tri(SIZE, dtype=bool), s, -np.inf)},
    "with empty rows": {"mask": lambda g, s: g.Where(np.tri(SIZE, k=-1) > 0, s, -np.inf), "weigh": zeroing_empty_rows},
    "with merged heads": {"weigh": merged_heads},
    "with softmax spelled out": {"weigh": softmax},
    "with a cast and dropout": {"weigh": lambda g, s: g.Dropout(g.Cast(g.Softmax(s), to=1))},
}

NOT_ATTENTIONS = {
    "softmax over queries": lambda g, s: g.Softmax(s, axis=2),
    "transposed weights": lambda g, s: g.Transpose(g.Softmax(s), perm=[0, 1, 3, 2]),
    "squared weights": lambda g, s: square(g, g.Softmax(s)),
    "log softmax": lambda g, s: g.LogSoftmax(s),
}


@pytest.mark.parametrize("name", ATTENTIONS)
def test_attention_is_one_kernel(name, device):
    graph = Graph()
    kinds = [kernel["kind"] for kernel in kernels_of(graph.check(attention(graph, **ATTENTIONS[name]), device))]
    assert "attention" in kinds and "contraction" not in kinds


def test_attention_is_found_when_one_length_has_two_names(device):
    g = Graph()
    query, key, value = (cube(g, seed, free_axes=(0, 1)) for seed in range(3))
    model = g.check(g.MatMul(g.Softmax(g.MatMul(query, g.Transpose(key, perm=[0, 2, 1]))), value), device)
    assert [kernel["kind"] for kernel in kernels_of(model)] == ["attention"]


@pytest.mark.parametrize("name", NOT_ATTENTIONS)
def test_a_look_alike_of_attention_keeps_its_products(name, device):
    graph = Graph()
    model = graph.check(attention(graph, weigh=NOT_ATTENTIONS[name]), device)
    assert "attention" not in [kernel["kind"] for kernel in kernels_of(model)]


def multiplies_bytes(graph, output, device, folder):
    graph.check(output, device)
    marquet.load(graph.model(output), device, dump_folder=folder).run(graph.feeds)
    return "result int32" in next(folder.glob("*multiply_bytes*")).read_text()


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("operator", ["Conv", "ConvTranspose", "MatMul"])
def test_dequantized_products_multiply_their_codes(operator, seed, device, tmp_path):
    g, r = Graph(), Random(seed)
    x_type, weight_type = r.one_of(np.uint8, np.int8), r.one_of(np.uint8, np.int8)
    x = g.DequantizeLinear(g.input(r.codes(x_type, 2, 4, 7, 6)), r.scales(), r.one_of(None, r.codes(x_type)))
    shape, axis = {"Conv": ((6, 2, 3, 3), 0), "ConvTranspose": ((4, 6, 3, 3), 1), "MatMul": ((6, 6), 1)}[operator]
    each = r.one_of((), (6,)) if operator != "ConvTranspose" else ()
    zeros = r.one_of(None, r.codes(weight_type, *each))
    weights = g.DequantizeLinear(r.codes(weight_type, *shape), r.scales(*each), zeros, axis=axis)
    options = {} if operator == "MatMul" else {"group": 2, "pads": [1, 0, 2, 1], "strides": [2, 1]}
    assert multiplies_bytes(g, getattr(g, operator)(x, weights, **options), device, tmp_path)


def test_scales_along_the_sum_keep_a_product_in_floats(device, tmp_path):
    g, r = Graph(), Random(0)
    x = g.DequantizeLinear(g.input(r.codes(np.uint8, 5, 6)), r.scales())
    weights = g.DequantizeLinear(r.codes(np.int8, 6, 6), r.scales(6), axis=0)
    assert not multiplies_bytes(g, g.MatMul(x, weights), device, tmp_path)
