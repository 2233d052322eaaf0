"""Small models written in ONNX's text syntax, and ONNX Runtime as an oracle for them."""

import numpy as np
import onnx
import onnxruntime


def parse(text, opset=18, **weights):
    """The serialized model, with the given arrays as initializers."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1]>\n{text}')
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(array), name) for name, array in weights.items()
    )
    return model.SerializeToString()


def oracle(model):
    """A function from inputs to outputs, both by name."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model, options)
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(None, inputs), strict=True))


def normal(*shape, seed=0, scale=1.0):
    return (np.random.default_rng([seed, *shape]).standard_normal(shape) * scale).astype(np.float32)


def assert_close(results, expected, tolerance=1e-5):
    """Compares outputs by name. A sequence is a list."""
    assert results.keys() == expected.keys()
    for name, wanted in expected.items():
        pairs = zip(results[name], wanted, strict=True) if isinstance(wanted, list) else [(results[name], wanted)]
        for result, array in pairs:
            np.testing.assert_allclose(result, array, rtol=tolerance, atol=tolerance, strict=True, err_msg=name)
