"""The cases of clDNN and Arm NN in data/primitives.json, in their own layout and in every other that fits."""

import itertools
import json
import random
from pathlib import Path

import numpy as np
import pytest
from buffers import FORMATS_BY_RANK, TYPES, is_float, offsets_of, pack, run_arranged

import marquet

GOLDEN = json.loads((Path(__file__).parent / "data" / "primitives.json").read_text())
VALID_CASES = [case for case in GOLDEN["cases"] if "error" not in case]
MOVERS = {"crop", "border", "depth_to_space", "select"}


def by_name(case):
    return case["name"]


def int8_chain(b, inputs, settings):
    x, weights, addend = inputs
    first = b.quantize(b.relu(b.scale(b.conv(x, weights), settings["scale"])), dtype="int8", **settings["quantize1"])
    return b.quantize(first.astype("float32") + addend.astype("float32"), dtype="int8", **settings["quantize2"])


def apply_case(b, case, inputs):
    settings = dict(case["attributes"])
    first, *rest = case["op"].split("+")
    if first == "conv":
        return [int8_chain(b, inputs, settings)]
    if first == "split":
        parts = b.split(inputs[0], settings.pop("axis"), settings.pop("sizes"))
        return [getattr(b, rest[0])(part, **settings) for part in parts]
    if rest:
        axis = settings.pop("axis")
        return [b.concat([getattr(b, first)(part, **settings) for part in inputs], axis)]
    if first == "quantize":
        settings["dtype"] = case["expected"][0]["dtype"]
    return [getattr(b, first)(*inputs, **settings)]


def array_of(tensor, dtype):
    return np.reshape(tensor["values"], tensor["shape"]).astype(marquet.Layout(tensor.get("dtype", dtype), []).dtype)


def fitting_types(case):
    """A mover takes any type. Other cases take those that hold their numbers."""
    if case["op"] in MOVERS:
        return TYPES
    if case["op"] == "quantize" or "pool" in case["op"]:
        return [dtype for dtype in TYPES if is_float(dtype)]
    tensors = [tensor for tensor in case["inputs"] + case["expected"] if "dtype" not in tensor]
    numbers = np.concatenate([tensor["values"] for tensor in tensors])
    candidates = ["uint8", "int8"] if case["op"].startswith("conv") else TYPES[:-1]
    with np.errstate(over="ignore"):
        return [dtype for dtype in candidates if np.array_equal(numbers.astype(dtype).astype(np.float64), numbers)]


def padding_for(shape, padded):
    return ([1, 3, 0, 2, 1, 1][: len(shape)], [0, 2, 1, 1, 0, 2][: len(shape)]) if padded and shape else None


def check(case, device, dtype, format, padded, optimize):
    b, feeds, inputs = marquet.Builder(), {}, []
    for number, tensor in enumerate(case["inputs"]):
        array = array_of(tensor, dtype)
        arrangement = tensor.get("format", format), padding_for(array.shape, padded)
        inputs.append(b.input(f"x{number}", array.dtype, array.shape, *arrangement))
        feeds[f"x{number}"] = pack(array, *arrangement)
    expected = {f"y{number}": array_of(tensor, dtype) for number, tensor in enumerate(case["expected"])}
    layouts = {name: (y.dtype, y.shape, format, padding_for(y.shape, padded)) for name, y in expected.items()}
    for name, value in zip(layouts, apply_case(b, case, inputs), strict=True):
        b.output(name, value, *layouts[name][2:])
    model = marquet.load(b, device, optimize=optimize)
    results = run_arranged(model, feeds, layouts)
    tolerance = {"float16": 2**-10, "bfloat16": 2**-7}.get(dtype, case["tolerance"]) if "tolerance" in case else 0
    for name, wanted in expected.items():
        error = np.abs(results[name].astype(np.float64) - wanted.astype(np.float64))
        assert (error <= tolerance * np.maximum(1, np.abs(wanted))).all(), (dtype, format, padded, optimize)
    return model


def sampled(combinations, request, device, count):
    """All of them on the CPU. Elsewhere, unless the run is a long one, a sample that depends only on the test."""
    combinations = list(combinations)
    if device == "cpu" or request.config.getoption("long"):
        return combinations
    return random.Random(request.node.name).sample(combinations, min(count, len(combinations)))


@pytest.mark.parametrize("case", VALID_CASES, ids=by_name)
def test_case_as_given(case, device):
    check(case, device, case["dtype"], case["format"], padded=False, optimize=False)
    model = check(case, device, case["dtype"], case["format"], padded=False, optimize=True)
    if "sub_tensors" in case and device != "reference":
        assert model.report()["copied_bytes"] == 0


@pytest.mark.long_on_opencl
@pytest.mark.parametrize("case", VALID_CASES, ids=by_name)
def test_case_in_other_layouts(case, device, request):
    formats = FORMATS_BY_RANK[len(case["expected"][0]["shape"])]
    variants = itertools.product(fitting_types(case), formats, [False, True], [False, True])
    for variant in sampled(variants, request, device, 8 if device == "reference" else 1):
        check(case, device, *variant)


@pytest.mark.parametrize("case", [case for case in GOLDEN["cases"] if "error" in case], ids=by_name)
def test_case_is_refused_at_the_call(case):
    b = marquet.Builder()
    x = b.input("x", case["dtype"], case["inputs"][0]["shape"])
    with pytest.raises(marquet.Error, match=case["error"].removeprefix("build fails: ")):
        apply_case(b, case, [x])


@pytest.mark.parametrize("optimize", [False, True])
def test_crop_sweep(device, optimize, request):
    (sweep,) = GOLDEN["sweeps"]
    axes = [sweep[name] for name in ("batch", "features", "kept", "plain_and_blocked_format")]
    for batch, features, kept, (plain, blocked) in sampled(itertools.product(*axes), request, device, 4):
        ones = [1] * (len(plain) - 2)
        b = marquet.Builder()
        x = b.reorder(b.input("x", "float32", [batch, features, *ones], plain), blocked)
        cropped = b.crop(x, [0, features - kept, *(0 for _ in ones)], [batch, kept, *ones], format=blocked)
        b.output("y", b.reorder(cropped, plain), plain)
        ramps = np.tile(np.arange(features, dtype=np.float32), batch)
        result = marquet.load(b, device, optimize=optimize).run({"x": ramps})["y"]
        assert result.tolist() == list(range(features - kept, features)) * batch, (batch, features, kept, blocked)


@pytest.mark.parametrize("entry", GOLDEN["layouts"], ids=lambda entry: entry["format"])
def test_layout_offsets(entry):
    layout = marquet.Layout("float32", entry["shape"], entry["format"])
    offsets, size = offsets_of(entry["shape"], entry["format"])
    assert layout.buffer_elements == size == entry["buffer_elements"]
    for index, offset in entry["offsets"]:
        assert layout.offset(index) == offsets[tuple(index)] == offset
