"""The stand-in for ONNX Runtime, beside ONNX Runtime itself."""

import json
import subprocess
import sys
import threading
from pathlib import Path

import example_models as models
import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import marquet
import marquet.onnxruntime as stand_in

CPU = ["CPUExecutionProvider"]
A = np.array([[1, 2, 3], [4, 5, 6]], np.float32)
BOTH = models.sum_and_product().SerializeToString()
either = pytest.mark.parametrize("ort", [onnxruntime, stand_in], ids=["onnxruntime", "marquet"])


def test_it_describes_a_model_as_onnx_runtime_does():
    model = models.parse(
        """described (double[batch, 2] x, double[2] bias, seq(int64[]) items, float16 scalar)
        => (double[batch, 2] y, int64 count, bool finite) {
            y = Add(x, bias)
            count = SequenceLength(items)
            finite = Equal(scalar, scalar)
        }""",
        bias=np.ones(2),
    )
    model.producer_name, model.domain, model.model_version = "tests", "org.example", 7
    model.doc_string, model.graph.doc_string = "A model.", "A graph."
    onnx.helper.set_model_props(model, {"classes": "ant,bee"})

    def describe(ort):
        session = ort.InferenceSession(model.SerializeToString(), providers=CPU)
        ports = session.get_inputs(), session.get_outputs(), session.get_overridable_initializers()
        metadata = session.get_modelmeta()
        return (
            [[(port.name, port.type, port.shape) for port in group] for group in ports],
            {name: getattr(metadata, name) for name in stand_in.ModelMetadata.__dataclass_fields__},
            session.get_providers(),
        )

    assert describe(stand_in) == describe(onnxruntime)


@either
def test_run_returns_the_outputs_asked_for(ort):
    session = ort.InferenceSession(BOTH, providers=CPU)
    inputs = {"a": A, "b": ort.OrtValue.ortvalue_from_numpy(A)}
    assert_array_equal(session.run(None, inputs), [2 * A, A * A])
    assert_array_equal(session.run(["product", "sum"], inputs), [A * A, 2 * A])
    (product,) = session.run_with_ort_values(["product"], {"a": inputs["b"], "b": inputs["b"]})
    assert (product.shape(), product.data_type(), product.device_name()) == ([2, 3], "tensor(float)", "cpu")
    assert_array_equal(product.numpy(), A * A)
    with pytest.raises(Exception, match="absent"):
        session.run(["absent"], inputs)


@either
def test_io_binding_uses_the_callers_buffers(ort):
    session = ort.InferenceSession(BOTH, providers=CPU)
    b, product = A.copy(), np.empty_like(A)
    binding = session.io_binding()
    binding.bind_cpu_input("a", A)
    binding.bind_input("b", "cpu", 0, np.float32, b.shape, b.ctypes.data)
    binding.bind_output("product", "cpu", 0, onnx.TensorProto.FLOAT, product.shape, product.ctypes.data)
    binding.bind_output("sum")
    b += 1
    session.run_with_iobinding(binding)
    assert_array_equal(product, A * b)
    assert binding.get_outputs()[0].data_ptr() == product.ctypes.data
    assert_array_equal(binding.copy_outputs_to_cpu(), [A * b, A + b])


@pytest.mark.parametrize("device", ["cuda", "opencl"], indirect=True)
def test_values_stay_on_a_device(device):
    provider = stand_in.options.PROVIDERS[device]
    session = stand_in.InferenceSession(BOTH, providers=[(provider, {"device_id": 0})])
    assert session.get_providers() == [provider, *CPU]
    value = stand_in.OrtValue.ortvalue_from_numpy(A, device, 0)
    binding = session.io_binding()
    binding.bind_ortvalue_input("a", value)
    binding.bind_cpu_input("b", A)
    binding.bind_output("sum", device)
    binding.bind_output("product", "cpu")
    session.run_with_iobinding(binding)
    assert [output.device_name() for output in binding.get_outputs()] == [device, "cpu"]
    assert_array_equal(binding.copy_outputs_to_cpu(), [2 * A, A * A])


def test_providers_that_are_missing_are_skipped_with_a_warning():
    providers = ["CoreMLExecutionProvider", ("CUDAExecutionProvider", {"device_id": 99})]
    with pytest.warns() as caught:
        assert marquet.InferenceSession(BOTH, providers=providers).get_providers() == CPU
    assert "CoreML" in str(caught[0].message)
    assert "cuda:99" in str(caught[1].message)


@either
def test_session_options_of_either_package_take_effect(ort, tmp_path):
    path, inputs = models.saved(models.classifier(), tmp_path), {"input": np.ones((1, 3, 224, 224), np.float32)}
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "profile")
    options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
    plain = stand_in.InferenceSession(path, options, CPU)
    fused = stand_in.InferenceSession(tmp_path / "optimized.onnx", providers=CPU)
    assert_allclose(plain.run(None, inputs), fused.run(None, inputs), rtol=1e-5)
    assert plain.model.report()["launches"] > fused.model.report()["launches"]
    assert "make_active" in [event["name"] for event in json.loads(Path(plain.end_profiling()).read_text())]


@either
def test_a_free_dimension_can_be_fixed(ort):
    options = ort.SessionOptions()
    options.add_free_dimension_override_by_name("batch", 2)
    session = ort.InferenceSession(BOTH, options, CPU)
    assert [port.shape for port in session.get_inputs()] == [[2, 3], [2, 3]]
    assert_array_equal(session.run(["sum"], {"a": A, "b": A}), [2 * A])


def test_terminate_stops_a_run():
    session, options = stand_in.InferenceSession(models.endless().SerializeToString()), stand_in.RunOptions()
    threading.Timer(0.05, setattr, [options, "terminate", True]).start()
    with pytest.raises(marquet.Error, match="cancelled"):
        session.run(None, {"x": [1.0]}, options)


EMBED = """
import json, sys
if sys.argv[1] == "marquet":
    import marquet.onnxruntime
    marquet.onnxruntime.replace_onnxruntime()
from fastembed import TextEmbedding
from fastembed.common.model_description import ModelSource, PoolingType

name = "Xenova/all-MiniLM-L6-v2"
TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(hf=name), 384)
embedder = TextEmbedding(name, providers=["CPUExecutionProvider"])
assert type(embedder.model.model).__module__.startswith(sys.argv[1])
texts = ["Otters hold hands.", "The bakery opens at seven on weekdays, and at nine on Sundays.", "Why?"]
print(json.dumps([vector.tolist() for vector in embedder.embed(texts, batch_size=2)]))
"""


@pytest.mark.integration
def test_fastembed_runs_on_it_unmodified():
    def embed(package):
        return json.loads(subprocess.check_output([sys.executable, "-c", EMBED, package]))

    assert_allclose(embed("marquet"), embed("onnxruntime"), atol=1e-5)
