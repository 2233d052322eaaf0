"""Rules of ONNX that are easy to get wrong, with values worked out from its specification."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from text_models import parse

import marquet

F = np.float32
ROW, GRID = F([1, 2, 3, 4]), F([[1, -2, 3], [4, 5, -6]])
QUARTERS, HALVES = np.full((1, 2, 2), 0.25, F), np.full((1, 2, 2), 0.5, F)
ZEROS, NOTHING, NO_AXES = np.zeros((1, 2, 2), F), F([]), np.int64([])

# The opset, the node, x, the constants, and y.
RULES = {
    "softmax_flattens_before_13": (11, "y = Softmax(x)", ZEROS, {}, QUARTERS),
    "softmax_takes_the_last_axis_from_13": (13, "y = Softmax(x)", ZEROS, {}, HALVES),
    "resize_takes_scales_second_at_10": (10, "y = Resize(x, s)", F([1, 2]), {"s": F([2])}, F([1, 1, 2, 2])),
    "resize_rounds_half_down": (11, "y = Resize(x, r, s)", ROW, {"r": NOTHING, "s": F([0.5])}, F([1, 3])),
    "resize_uses_half_pixels": (
        13,
        'y = Resize<mode = "linear">(x, "", s)',
        F([0, 4]),
        {"s": F([2])},
        F([0, 1, 3, 4]),
    ),
    "resize_is_cubic_with_three_quarters": (
        13,
        'y = Resize<mode = "cubic">(x, "", s)',
        F([0, 32, 0, 0]),
        {"s": F([0.5])},
        F([19, -3]),
    ),
    "resize_takes_empty_scales": (11, "y = Resize(x, r, r, n)", ROW, {"r": NOTHING, "n": [2]}, F([1, 3])),
    "resize_keeps_the_aspect_ratio": (
        18,
        'y = Resize<axes = [1, 0], keep_aspect_ratio_policy = "not_larger">(x, "", "", n)',
        F([[1, 2]]),
        {"n": [4, 9]},
        F([[1, 1, 2, 2]] * 2),
    ),
    "pad_has_attributes_before_11": (10, "y = Pad<pads = [1, 0], value = 7.0>(x)", ROW, {}, F([7, 1, 2, 3, 4])),
    "pad_lists_beginnings_first_and_crops": (11, "y = Pad(x, p)", GRID, {"p": [-1, 1, 0, -2]}, F([[0, 4]])),
    "pad_takes_axes_at_18": (18, 'y = Pad(x, p, "", a)', GRID, {"p": [0, -2], "a": [-1]}, F([[1], [4]])),
    "pad_wraps_at_19": (19, 'y = Pad<mode = "wrap">(x, p)', ROW, {"p": [1, 1]}, F([4, 1, 2, 3, 4, 1])),
    "clip_has_attributes_before_11": (10, "y = Clip<min = 2.0, max = 3.0>(x)", ROW, {}, F([2, 2, 3, 3])),
    "clip_has_inputs_from_11": (11, 'y = Clip(x, "", m)', ROW, {"m": F(3)}, F([1, 2, 3, 3])),
    "split_has_an_attribute_before_13": (11, "a, y = Split<split = [1, 3]>(x)", ROW, {}, F([2, 3, 4])),
    "split_has_an_input_from_13": (13, "a, y = Split(x, s)", ROW, {"s": [1, 3]}, F([2, 3, 4])),
    "split_shortens_the_last_part": (18, "a, y = Split<num_outputs = 2>(x)", F([1, 2, 3]), {}, F([3])),
    "squeeze_has_an_attribute_before_13": (11, "y = Squeeze<axes = [0]>(x)", F([[[5]]]), {}, F([[5]])),
    "squeeze_has_an_input_from_13": (13, "y = Squeeze(x, a)", F([[[5]]]), {"a": [0]}, F([[5]])),
    "squeeze_drops_every_one": (13, "y = Squeeze(x)", F([[[5], [6]]]), {}, F([5, 6])),
    "reduce_sum_has_an_input_from_13": (13, "y = ReduceSum(x, a)", GRID, {"a": [1]}, F([[2], [3]])),
    "other_reductions_have_an_attribute_until_18": (17, "y = ReduceMax<axes = [1]>(x)", GRID, {}, F([[3], [5]])),
    "other_reductions_have_an_input_from_18": (18, "y = ReduceMax(x, a)", GRID, {"a": [1]}, F([[3], [5]])),
    "empty_axes_reduce_everything": (18, "y = ReduceSum(x, a)", GRID, {"a": NO_AXES}, F([[5]])),
    "a_noop_still_squares": (18, "y = ReduceSumSquare<noop_with_empty_axes = 1>(x, a)", GRID, {"a": NO_AXES}, GRID**2),
    "a_noop_still_takes_logarithms": (18, "y = ReduceLogSum<noop_with_empty_axes = 1>(x)", ROW, {}, np.log(ROW)),
    "quantize_rounds_to_even_before_the_zero_point": (
        13,
        "y = QuantizeLinear(x, s, z)",
        F([0.5, 1.5, -2.5, 999]),
        {"s": F(1), "z": np.int8(1)},
        np.int8([1, 3, -1, 127]),
    ),
    # The reciprocal of 7 is rounded up, so multiplying by it would take both past the tie.
    "quantize_divides": (13, "y = QuantizeLinear(x, s)", F([45.5, 87.5]), {"s": F(7)}, np.uint8([6, 12])),
    "quantize_scales_axis_1": (
        13,
        "y = QuantizeLinear(x, s)",
        F([[4, 4], [8, -8]]),
        {"s": F([1, 2])},
        np.uint8([[4, 2], [8, 0]]),
    ),
    "div_truncates": (18, "y = Div(x, d)", np.int64([7, -7, 7]), {"d": [2, 2, -2]}, np.int64([3, -3, -3])),
    "mod_has_the_divisors_sign": (18, "y = Mod(x, d)", np.int64([-7, 7]), {"d": [3, -3]}, np.int64([2, -2])),
    "fmod_has_the_dividends_sign": (18, "y = Mod<fmod = 1>(x, d)", F([-7, 7]), {"d": F([3, -3])}, F([-1, 1])),
    "gather_counts_from_the_end": (18, "y = Gather(x, i)", ROW, {"i": [-4, 3, -1]}, F([1, 4, 4])),
    "reshape_copies_a_zero": (14, "y = Reshape(x, s)", GRID, {"s": [0, 1, -1]}, GRID[:, None]),
    "reshape_may_mean_zero": (14, "y = Reshape<allowzero = 1>(x, s)", GRID[:, :0], {"s": [0, 5]}, np.zeros((0, 5), F)),
}


def run_rule(opset, node, x, constants, device):
    element = TensorProto.DataType.Name(helper.np_dtype_to_tensor_dtype(x.dtype)).lower()
    model = parse(f"g ({element}{list(x.shape)} x) => (float[] y) {{ {node} }}", opset, **constants)
    return marquet.load(model, device).run({"x": x})["y"]


@pytest.mark.long_on_opencl
@pytest.mark.parametrize("name", RULES)
def test_operator_rule(device, name):
    *rule, expected = RULES[name]
    np.testing.assert_allclose(run_rule(*rule, device), expected, rtol=1e-6, strict=True)


@pytest.mark.parametrize("indices", [[4], [-5], [0, 2, 4], [1, 0, 7]])
def test_a_constant_index_out_of_range_is_an_error(indices):
    with pytest.raises(marquet.Error, match="do not fit an axis of extent 4"):
        run_rule(18, "y = Gather(x, i)", ROW, {"i": indices}, "cpu")


def as_floats(tensor):
    model = onnx.load_from_string(parse("g () => (float[] y) { y = Cast<to = 1>(w) }", opset=23))
    (model.graph.initializer if isinstance(tensor, TensorProto) else model.graph.sparse_initializer).append(tensor)
    return marquet.load(model.SerializeToString(), "cpu").run({})["y"].tolist()


@pytest.mark.parametrize(
    ("element", "entries", "expected"),
    [
        (TensorProto.FLOAT16, [0x3C00, 0xC000], [1, -2]),
        (TensorProto.BFLOAT16, [0x3F80, 0xC000], [1, -2]),
        (TensorProto.FLOAT8E4M3FN, [0x38, 0xC0], [1, -2]),
        (TensorProto.INT4, [0xE1, 0x07], [1, -2, 7]),
        (TensorProto.FLOAT4E2M1, [0xC2, 0x07], [1, -2, 6]),
    ],
)
def test_a_list_of_integers_holds_bit_patterns(element, entries, expected):
    assert as_floats(TensorProto(name="w", data_type=element, dims=[len(expected)], int32_data=entries)) == expected


@pytest.mark.parametrize("dtype", ["float6_e2m3fn", "float6_e3m2fn"])
def test_six_bit_floats_are_read_and_written(dtype, tmp_path):
    numbers = [1, -2, 0.5, 6, -0.25]
    array = np.array(numbers, dtype)
    listed = helper.make_tensor("w", helper.np_dtype_to_tensor_dtype(array.dtype), [5], numbers)
    assert as_floats(onnx.numpy_helper.from_array(array, "w")) == as_floats(listed) == numbers
    (tmp_path / "model.onnx").write_bytes(parse("g () => (float[] y) { y = Cast<to = 1>(w) }", w=array))
    marquet.compile(tmp_path / "model.onnx", tmp_path / "model.marquet", "cpu")
    assert marquet.load(tmp_path / "model.marquet", "cpu").run({})["y"].tolist() == numbers


@pytest.mark.parametrize("indices", [[1, 2], [[0, 1], [1, 0]]], ids=["linear", "by_axis"])
def test_sparse_indices_have_two_forms(indices):
    values, places = onnx.numpy_helper.from_array(F([5, 6]), "w"), onnx.numpy_helper.from_array(np.int64(indices))
    assert as_floats(helper.make_sparse_tensor(values, places, [2, 2])) == [[0, 5], [6, 0]]


def test_a_missing_shape_is_an_unknown_rank():
    model = marquet.load(parse("g (float[] x) => (float[] y) { y = Neg(x) }"), "cpu")
    assert model.inputs[0].shape is None
    for x in (np.array(F(1)), ROW, GRID):
        np.testing.assert_array_equal(model.run({"x": x})["y"], -x, strict=True)
