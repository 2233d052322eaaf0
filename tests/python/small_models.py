"""Writes small ONNX models call by call, and compares Marquet's results with ONNX Runtime's."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import marquet


class Graph:
    """`graph.Add(x, y)` adds a node. An array or number is a constant, and None an omitted input."""

    def __init__(self, opset=21):
        self.opset, self.nodes, self.ports, self.constants, self.feeds = opset, [], [], [], {}

    def input(self, array, free_axes=()):
        name = f"input{len(self.ports)}"
        shape = [f"{name}_{axis}" if axis in free_axes else extent for axis, extent in enumerate(array.shape)]
        self.ports.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), shape))
        self.feeds[name] = array
        return name

    def name_of(self, value):
        if value is None or isinstance(value, str):
            return value or ""
        array = np.asarray(value, np.float32 if type(value) is float else None)
        self.constants.append(numpy_helper.from_array(array, f"constant{len(self.constants)}"))
        return self.constants[-1].name

    def __getattr__(self, operator):
        def add(*inputs, outputs=1, domain="", **attributes):
            names = [f"{operator}{len(self.nodes)}_{number}" for number in range(outputs)]
            node = helper.make_node(operator, list(map(self.name_of, inputs)), names, domain=domain, **attributes)
            self.nodes.append(node)
            return names[0] if outputs == 1 else names

        return add

    def model(self, outputs):
        names = [outputs] if isinstance(outputs, str) else outputs
        ports = list(map(helper.make_empty_tensor_value_info, names))
        graph = helper.make_graph(self.nodes, "test", self.ports, ports, self.constants)
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=onnx.IR_VERSION_2024_3_25).SerializeToString()

    def expected(self, outputs):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        return onnxruntime.InferenceSession(self.model(outputs), options).run(None, self.feeds)

    def check(self, outputs, device, expected=None, steps=0):
        """Returns the loaded model. An integer may be `steps` off, as when a float close to a tie is rounded."""
        model = marquet.load(self.model(outputs), device)
        results = model.run(self.feeds).values()
        for found, wanted in zip(results, expected or self.expected(outputs), strict=True):
            assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
            if wanted.dtype.kind == "f":
                np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-5 * np.abs(wanted).max(initial=1))
            else:
                assert np.abs(found.astype(np.int64) - wanted).max(initial=0) <= steps
                assert np.count_nonzero(found != wanted) <= 1 + found.size // 50
        return model


class Random:
    def __init__(self, seed):
        self.generator = np.random.default_rng(seed)

    def reals(self, *shape):
        return self.generator.standard_normal(shape).astype(np.float32)

    def scales(self, *shape):
        return self.generator.uniform(0.01, 0.03, shape).astype(np.float32)

    def codes(self, dtype, *shape):
        return self.generator.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)

    def between(self, low, high, count=None):
        """Both ends included."""
        return self.generator.integers(low, high, count, endpoint=True).tolist()

    def one_of(self, *options):
        return options[self.between(0, len(options) - 1)]


def kernels_of(model):
    return [kernel for segment in model.report()["segments"] for kernel in segment["kernels"]]
