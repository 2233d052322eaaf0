"""Files as users really save them. Each must give the result that NumPy gives."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from awkward.blocks import (
    OPSET,
    B,
    Case,
    W,
    X,
    Y,
    dense,
    dense_nodes,
    eighths,
    external,
    gather_model,
    model,
    npy,
    raw,
    typed,
    value,
    varint,
    wire_field,
    with_batch,
    with_w,
)
from onnx import AttributeProto, ModelProto, NodeProto, TensorProto, helper
from onnx.helper import make_node


def weight_encodings() -> Iterator[Case]:
    yield Case("clean", model())
    yield Case("weights_in_float_data", with_w(typed("w", W, TensorProto.FLOAT)))

    scaled = W * 8
    for name, stored in {
        "fp16_in_raw_data": raw("stored", scaled.astype(np.float16)),
        "fp16_in_int32_data": typed("stored", scaled, TensorProto.FLOAT16),
        "bf16_in_int32_data": typed("stored", scaled, TensorProto.BFLOAT16),
        "int8_in_int32_data": typed("stored", scaled.astype(int), TensorProto.INT8),
        "int64_in_int64_data": typed("stored", scaled.astype(int), TensorProto.INT64),
        "fp64_in_double_data": typed("stored", scaled, TensorProto.DOUBLE),
    }.items():
        nodes = [
            make_node("Cast", ["stored"], ["scaled"], to=TensorProto.FLOAT),
            make_node("Mul", ["scaled", "eighth"], ["w"]),
            *dense_nodes(),
        ]
        weights = [stored, raw("eighth", np.array(0.125, np.float32)), raw("b", B)]
        yield Case(name, model(nodes, weights=weights))

    for name, indices in {"sparse_linear_indices": np.flatnonzero(W), "sparse_coordinates": np.argwhere(W)}.items():
        sparse = model(weights=[raw("b", B)])
        sparse.graph.sparse_initializer.append(
            helper.make_sparse_tensor(raw("w", W[W != 0]), raw("where", indices.astype(np.int64)), W.shape)
        )
        yield Case(name, sparse)

    constants = [
        make_node("Constant", [], ["flat"], value=raw("", W.ravel())),
        make_node("Constant", [], ["dims"], value_ints=list(W.shape)),
        make_node("Constant", [], ["rows"], value_floats=[0, 0, 0, *(B / 2).tolist()]),
        make_node("Constant", [], ["rows_dims"], value_ints=[2, 3]),
        make_node("Constant", [], ["row"], value_int=1),
        make_node("Constant", [], ["two"], value_float=2.0),
        make_node("Reshape", ["flat", "dims"], ["w"]),
        make_node("Reshape", ["rows", "rows_dims"], ["table"]),
        make_node("Gather", ["table", "row"], ["half_b"]),
        make_node("Mul", ["half_b", "two"], ["b"]),
    ]
    yield Case("constant_value_forms", model(constants + dense_nodes(), weights=[]))


def wire_encodings() -> Iterator[Case]:
    w = raw("w", W)
    w.ClearField("dims")
    packed_w = wire_field(1, b"".join(map(varint, W.shape))) + w.SerializeToString()
    shell = model(weights=[raw("b", B)])
    graph = shell.graph.SerializeToString() + wire_field(5, packed_w)
    shell.ClearField("graph")
    yield Case("packed_dims", shell.SerializeToString() + wire_field(7, graph))

    addition = wire_field(900, b"from a later release")
    yield Case("unknown_protobuf_field", model().SerializeToString() + addition)


def external_layouts() -> Iterator[Case]:
    yield Case(
        "external_file_per_tensor",
        model(weights=[external("w", W, "w.bin"), external("b", B, "b.bin")]),
        files={"w.bin": W.tobytes(), "b.bin": B.tobytes()},
    )

    for name, w_offset in {
        "external_one_file": B.nbytes,
        "external_page_offsets": 4096,
        "external_unaligned_offset": B.nbytes + 1,
    }.items():
        weights = [
            external("w", W, "model.onnx.data", offset=w_offset, length=W.nbytes),
            external("b", B, "model.onnx.data", offset=0, length=B.nbytes),
        ]
        data = B.tobytes().ljust(w_offset, b"\xff") + W.tobytes()
        yield Case(name, model(weights=weights), files={"model.onnx.data": data})

    yield Case("external_subfolder", with_w(external("w", W, "weights/w.bin")), files={"weights/w.bin": W.tobytes()})

    constant = make_node("Constant", [], ["w"], value=external("w", W, "w.bin"))
    yield Case(
        "external_constant_node", model([constant, *dense_nodes()], weights=[raw("b", B)]), files={"w.bin": W.tobytes()}
    )

    yield Case(
        "external_hub_cache_links",
        with_w(external("w", W, "model.onnx_data")),
        files={"blobs/2b": W.tobytes()},
        links={"snapshots/main/model.onnx": "blobs/1a", "snapshots/main/model.onnx_data": "blobs/2b"},
        model_path="snapshots/main/model.onnx",
    )


def versioned_model(opset: int, ir_version: int) -> ModelProto:
    """The clean result by way of operators whose attributes later became inputs."""
    weights = [raw("w", W), raw("b", B)]

    def step(op: str, source: str, since: int, **arguments: Any) -> NodeProto:
        if opset < since:
            return make_node(op, [source], [op], **arguments)
        names = [f"{op}_{key}" for key in arguments]
        for name, argument in zip(names, arguments.values(), strict=True):
            kind = np.float32 if isinstance(argument, float) else np.int64
            weights.append(raw(name, np.array(argument, kind)))
        return make_node(op, [source, *names], [op])

    nodes = [
        make_node("Gemm", ["x", "w", "b"], ["Gemm"]),
        step("Clip", "Gemm", 11, min=0.0),
        step("Unsqueeze", "Clip", 13, axes=[0, 1]),
        step("Pad", "Unsqueeze", 11, pads=[0, 0, 0, 1, 0, 0, 0, 2]),
        step("Slice", "Pad", 10, starts=[1], ends=[4], axes=[3]),
        step("ReduceSum", "Slice", 13, axes=[0]),
        step("ReduceMean", "ReduceSum", 18, axes=[1]),
        step("Squeeze", "ReduceMean", 13, axes=[0, 1]),
        make_node("Identity", ["Squeeze"], ["y"]),
    ]
    return model(nodes, weights=weights, opset=opset, ir_version=ir_version)


def versions() -> Iterator[Case]:
    for opset, ir in {7: 4, 9: 4, 11: 6, 13: 7, 18: 8, 21: 10, 23: 11, 25: 13}.items():
        yield Case(f"opset_{opset}", versioned_model(opset, ir))

    cube = eighths(2, 3, 4, step=5)
    powers = np.exp(cube.astype(np.float64))
    for opset, axes in {11: (1, 2), 13: (1,)}.items():
        softmax = model(
            [make_node("Softmax", ["x"], ["y"], axis=1)],
            weights=[],
            inputs=[value("x", cube.shape)],
            outputs=[value("y", cube.shape)],
            opset=opset,
        )
        result = (powers / powers.sum(axes, keepdims=True)).astype(np.float32)
        yield Case(f"softmax_opset_{opset}", softmax, {"x": cube}, {"y": result})

    listed = [value("w", W.shape), value("x", X.shape), value("b", B.shape)]
    yield Case("ir3_weights_as_inputs", model(inputs=listed, opset=8, ir_version=3))
    yield Case("input_with_default", model(inputs=listed))
    yield Case("input_default_overridden", model(inputs=listed), {"x": X, "b": B + 1}, {"y": dense(X, B + 1)})

    spelled = model()
    spelled.opset_import[0].domain = "ai.onnx"
    yield Case("domain_ai_onnx_in_import", spelled)

    everywhere = model()
    for holder in (*everywhere.opset_import, *everywhere.graph.node):
        holder.domain = "ai.onnx"
    yield Case("domain_ai_onnx_everywhere", everywhere)

    idle = model()
    idle.opset_import.add(domain="ai.onnx.ml", version=3)
    idle.opset_import.add(domain="com.example", version=1)
    yield Case("unused_opset_imports", idle)


def renamed(name: str, pattern: str) -> Case:
    """The clean case with each tensor and node name put in place of `@`."""

    def new(old: str) -> str:
        return pattern.replace("@", old)

    nodes = [make_node(n.op_type, [*map(new, n.input)], [*map(new, n.output)], new(n.name)) for n in dense_nodes()]
    result = model(
        nodes,
        weights=[raw(new("w"), W), raw(new("b"), B)],
        inputs=[value(new("x"), X.shape)],
        outputs=[value(new("y"), Y.shape)],
    )
    return Case(name, result, {new("x"): X}, {new("y"): Y})


def names() -> Iterator[Case]:
    unnamed = model()
    for node in unnamed.graph.node:
        node.ClearField("name")
    yield Case("nodes_without_names", unnamed)

    # An #error line stops any kernel compiler that is handed the name as code.
    for name, pattern in {
        "names_with_slashes": "/encoder/layer.0/@_output_0",
        "names_with_dot_dot": "../@",
        "names_with_colons": "onnx::@:0",
        "names_with_quotes": 'it\'s "@" %s {0} \\',
        "names_with_comment_end": "@ */ not code /*",
        "names_with_newlines": "@\n#error a name reached kernel source\n",
        "names_not_ascii": "entrée_输入_@",
        "names_longer_than_a_file_name": "block." * 60 + "@",
    }.items():
        yield renamed(name, pattern)

    alike = model(
        dense_nodes("a/b", "a_b", "a.b", "A_B"),
        weights=[raw("a_b", W), raw("a.b", B)],
        inputs=[value("a/b", X.shape)],
        outputs=[value("A_B", Y.shape)],
    )
    yield Case("names_alike_once_sanitized", alike, {"a/b": X}, {"A_B": Y})


def dimensions() -> Iterator[Case]:
    yield Case("dim_symbolic", with_batch("batch"))
    yield Case("dim_symbolic_expression", with_batch("floor(s0/2) + 1"))
    yield Case("dim_unknown", with_batch(None))
    yield Case("dim_minus_one", with_batch(-1))
    yield Case("batch_of_zero", with_batch("batch"), {"x": X[:0]}, {"y": Y[:0]})

    unknown = model(inputs=[value("x", [None, None])], outputs=[value("y", [None] * 2)])
    yield Case("dims_all_unknown", unknown)


def graph_structures() -> Iterator[Case]:
    x, y = value("x", X.shape), value("y", Y.shape)
    spare = model(inputs=[value("spare", B.shape), x])
    yield Case("unused_input", spare, {"spare": B, "x": X})

    dead = model([make_node("Neg", ["x"], ["dead"]), *dense_nodes()])
    dead.graph.initializer.append(raw("spare", B))
    yield Case("unused_node_and_initializer", dead)

    for name, (output, array) in {
        "output_is_input": ("x", X),
        "output_is_initializer": ("w", W),
        "output_is_intermediate": ("product", X @ W),
    }.items():
        both = model(outputs=[y, value(output, array.shape)])
        yield Case(name, both, expected={"y": Y, output: array})

    gemm = make_node("Gemm", ["x", "w", ""], ["product"])
    yield Case("omitted_last_input", model([gemm, *dense_nodes()[1:]]))

    clipped = model([*dense_nodes(y="open"), make_node("Clip", ["open", "", "top"], ["y"])])
    clipped.graph.initializer.append(raw("top", np.array(100, np.float32)))
    yield Case("omitted_middle_input", clipped)

    dropout = make_node("Dropout", ["kept"], ["y", ""])
    yield Case("omitted_output", model([*dense_nodes(y="kept"), dropout]))

    ids = np.array([-1, 0], np.int64)
    yield Case("gather_negative_index", gather_model(), {"ids": ids}, {"y": W[ids]})


def local_functions() -> Iterator[Case]:
    imports = [helper.make_opsetid("", OPSET), helper.make_opsetid("local", 1)]

    def call(name: str, inputs: list[str], output: str, **attributes: Any) -> NodeProto:
        return make_node(name, inputs, [output], domain="local", **attributes)

    layer = helper.make_function("local", "Layer", ["x", "w", "b"], ["y"], dense_nodes(), imports)
    single = model([call("Layer", ["x", "w", "b"], "y")])
    single.opset_import.append(imports[1])
    single.functions.append(layer)
    yield Case("local_function", single)

    factor = make_node("Constant", [], ["factor"])
    factor.attribute.add(name="value_float", ref_attr_name="gain", type=AttributeProto.FLOAT)
    body = [factor, call("Layer", ["x", "w", "b"], "plain"), make_node("Mul", ["plain", "factor"], ["y"])]
    scaled = helper.make_function("local", "Scaled", ["x", "w", "b"], ["y"], body, imports, ["gain"])
    nested = model(
        [
            call("Scaled", ["x", "w", "b"], "thrice", gain=3.0),
            call("Scaled", ["x", "w", "b"], "twice", gain=2.0),
            make_node("Sub", ["thrice", "twice"], ["y"]),
        ]
    )
    nested.opset_import.append(imports[1])
    nested.functions.extend([layer, scaled])
    yield Case("local_function_nested_called_twice", nested)


def tensor_files() -> Iterator[Case]:
    for name, data in {
        "npy_fortran_order": npy(np.asfortranarray(X)),
        "npy_big_endian": npy(X.astype(">f4")),
        "npy_format_2": npy(X, (2, 0)),
        "npy_format_3": npy(X, (3, 0)),
    }.items():
        yield Case(name, model(), {"x": data})

    scalar = model(
        [make_node("Mul", ["x", "gain"], ["whole"]), *dense_nodes("whole")],
        inputs=[value("x", X.shape), value("gain", [])],
    )
    yield Case("npy_rank_0", scalar, {"x": X / 2, "gain": np.array(2, np.float32)})

    yield Case(
        "paths_with_spaces_and_accents",
        with_w(external("w", W, "poids gelés.bin")),
        files={"mes modèles/poids gelés.bin": W.tobytes()},
        model_path="mes modèles/réseau (copie 2).onnx",
        input_stem="données d'entrée ",
    )


GROUPS = [
    weight_encodings,
    wire_encodings,
    external_layouts,
    versions,
    names,
    dimensions,
    graph_structures,
    local_functions,
    tensor_files,
]
ORDINARY = [case for group in GROUPS for case in group()]
