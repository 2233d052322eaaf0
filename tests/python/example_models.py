"""Small ONNX models for the tests of the interfaces."""

import numpy as np
import onnx
import text_models


def parse(graph, **weights):
    """A model from a graph in ONNX's text form, with the arrays as initializers. A node is named after its output."""
    model = onnx.load_from_string(text_models.parse(graph, 21, **weights))
    for node in model.graph.node:
        node.name = f"make_{node.output[0]}"
    return model


def saved(model, folder, name="model.onnx"):
    onnx.save(model, folder / name)
    return folder / name


def negate(element="float"):
    return parse(f"negate ({element}[rows, columns] x) => ({element}[rows, columns] y) {{ y = Neg(x) }}")


def identity(element, shape):
    return parse(f"identity ({element}{list(shape)} x) => ({element}{list(shape)} y) {{ y = Identity(x) }}")


def sum_and_product():
    return parse(
        """both (float[batch, 3] a, float[batch, 3] b) => (float[batch, 3] sum, float[batch, 3] product) {
            sum = Add(a, b)
            product = Mul(a, b)
        }"""
    )


TABLE = np.arange(40, dtype=np.float32).reshape(10, 4)


def look_up():
    graph = "look_up (int64[batch, length] ids) => (float[batch, length, 4] rows) { rows = Gather(table, ids) }"
    return parse(graph, table=TABLE)


def endless():
    return parse(
        """endless (float[1] x) => (float[1] y) {
            y = Loop("", always, x) <body = body (int64 i, bool go, float[1] before) => (bool more, float[1] after) {
                more = Identity(go)
                after = Neg(before)
            }>
        }""",
        always=np.array(True),
    )


def classifier():
    random = np.random.default_rng(0)
    return parse(
        """classifier (float[batch, 3, 224, 224] input) => (float[batch, 10] output) {
            patches = Conv <strides = [16, 16]> (input, filters)
            active = Relu(patches)
            pooled = GlobalAveragePool(active)
            features = Flatten(pooled)
            scores = MatMul(features, classes)
            output = Softmax(scores)
        }""",
        filters=random.normal(0, 0.1, (8, 3, 4, 4)).astype(np.float32),
        classes=random.normal(0, 1, (8, 10)).astype(np.float32),
    )
