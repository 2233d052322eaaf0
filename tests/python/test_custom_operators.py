import numpy as np
import pytest
from onnx import TensorProto, helper

import marquet

on_gpus = pytest.mark.parametrize("device", ["opencl", "cuda"], indirect=True)

OPENCL = """
__kernel void mirror(__global const float* x, __global float* mirrored, __global int* negatives, long length) {
  __local float row[32];
  const int first = get_group_id(0) * length, idx = get_local_id(0);
  if (idx < length) row[idx] = x[first + idx];
  barrier(CLK_LOCAL_MEM_FENCE);
  if (idx < length) mirrored[first + idx] = row[length - 1 - idx] * GAIN, negatives[first + idx] = row[idx] < 0;
}"""
CUDA = """
extern "C" __global__ void mirror(const float* x, float* mirrored, int* negatives, long long length) {
  __shared__ float row[32];
  const int first = blockIdx.x * length, idx = threadIdx.x;
  if (idx < length) row[idx] = x[first + idx];
  __syncthreads();
  if (idx < length) mirrored[first + idx] = row[length - 1 - idx] * GAIN, negatives[first + idx] = row[idx] < 0;
}"""


def mirror(x, gain=1.0, opencl=OPENCL, cuda=CUDA):
    outputs, head = [x, marquet.Layout("int32", x.shape)], f"#define GAIN {gain}f"
    return marquet.Kernel(
        outputs, "mirror", opencl=head + opencl, cuda=head + cuda, groups=x.shape[0], threads=32, sizes=x.shape[1:]
    )


marquet.define_kernel("com.example.Mirror", mirror)
marquet.define_host_function("com.example.Above", lambda x, least: (x[x > least], np.int64((x > least).sum())))
X = np.random.default_rng(0).standard_normal((3, 20)).astype(np.float32)


def onnx_model(*nodes):
    ports = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, None)] for name in "xy"]
    opsets = [helper.make_opsetid("", 20), helper.make_opsetid("com.example", 1)]
    return helper.make_model(helper.make_graph(nodes, "custom", *ports), opset_imports=opsets).SerializeToString()


def one_node(name, **attributes):
    b = marquet.Builder()
    b.output("y", b.op(name, b.input("x", "float32", X.shape), **attributes))
    return b


@on_gpus
def test_a_kernel_runs_between_builder_nodes(device):
    b = marquet.Builder()
    x = b.transpose(b.input("x", "float32", [20, 3]), [1, 0]) + 1
    mirrored, negatives = b.op_outputs("com.example.Mirror", 2, x, gain=2.0)
    b.output("y", mirrored + negatives.astype("float32"))
    found = marquet.load(b, device).run({"x": X.T})["y"]
    np.testing.assert_array_equal(found, (X + 1)[:, ::-1] * 2 + (X + 1 < 0))


@on_gpus
def test_a_kernel_is_an_onnx_operator_at_any_shape(device):
    model = marquet.load(onnx_model(helper.make_node("Mirror", ["x"], ["y"], domain="com.example")), device)
    for x in (X, X[:2, :7]):
        np.testing.assert_array_equal(model.run({"x": x})["y"], x[:, ::-1])


@on_gpus
def test_a_kernel_of_constants_goes_to_the_device_that_can_run_it(device):
    b = marquet.Builder()
    b.output("y", b.op("com.example.Mirror", b.constant(X)) * b.input("x", "float32", X.shape))
    model = marquet.load(b, f"cpu,{device}")
    np.testing.assert_array_equal(model.run({"x": X})["y"], X[:, ::-1] * X)
    first, second = model.report()["segments"]
    assert first["device"].startswith(device)
    assert "cpu cannot run a custom kernel" in first["reason"]
    assert second["device"] == "cpu"
    with pytest.raises(marquet.Error, match="cannot run a custom kernel"):
        marquet.load(b, "cpu")


@on_gpus
def test_a_kernel_that_does_not_build_gives_the_compilers_message(device):
    broken = "\nvoid mirror() { misspelt_word; }"
    marquet.define_kernel("com.example.Changing", lambda x: mirror(x, opencl=broken, cuda=broken))
    with pytest.raises(marquet.Error, match="misspelt_word"):
        marquet.load(one_node("com.example.Changing"), device)
    marquet.define_kernel("com.example.Changing", mirror)
    np.testing.assert_array_equal(marquet.load(one_node("com.example.Changing"), device).run({"x": X})["y"], X[:, ::-1])


def test_a_host_function_may_give_sizes_that_depend_on_data(device):
    above = helper.make_node("Above", ["x"], ["kept"], domain="com.example", least=0.5)
    from_onnx = onnx_model(above, helper.make_node("Neg", ["kept"], ["y"]))
    by_hand = marquet.Builder()
    by_hand.output("y", -by_hand.op("com.example.Above", by_hand.input("x", "float32", X.shape), least=0.5))
    for source in (from_onnx, by_hand):
        model = marquet.load(source, device)
        for x in (X, -X):
            np.testing.assert_array_equal(model.run({"x": x})["y"], -x[x > 0.5])
        assert len(model.report()["host_nodes"]) == 1


def test_a_host_function_cannot_change_its_callers_data_and_may_raise():
    def clear(x):
        if x[0, 0] == 7:
            raise ValueError("unlucky")
        x[:] = 0
        return x

    marquet.define_host_function("com.example.Clear", clear)
    model, x = marquet.load(one_node("com.example.Clear"), "cpu"), X.copy()
    with pytest.raises(ValueError, match="unlucky"):
        model.run({"x": np.full_like(X, 7)})
    assert not model.run({"x": x})["y"].any()
    np.testing.assert_array_equal(x, X)


@pytest.mark.parametrize("name", ["Relu", "marquet.Mine", "com.microsoft.Gelu", "domain."])
def test_a_name_needs_a_domain_of_its_own(name):
    with pytest.raises(marquet.Error, match="domain"):
        marquet.define_host_function(name, abs)


@pytest.mark.parametrize(
    ("describe", "message"),
    [
        (lambda x: marquet.Kernel([x], "f(); g"), "C identifier"),
        (lambda x: marquet.Kernel([x], "f", groups=0), "has 0 of 1"),
        (lambda x: marquet.Kernel([], "f"), "at least one output"),
        (lambda x: x, "must be a marquet.Kernel"),
    ],
)
def test_a_bad_description_fails_at_the_builder_call(describe, message):
    marquet.define_kernel("com.example.Bad", describe)
    with pytest.raises(marquet.Error, match=message):
        one_node("com.example.Bad")
