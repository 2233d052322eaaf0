"""Files that must be refused with a message that holds one of the given words. Some ask for terabytes."""

import io
import pickle
import zipfile
from collections.abc import Iterator

import numpy as np
from awkward.blocks import (
    B,
    Case,
    W,
    X,
    Y,
    dense_nodes,
    eighths,
    external,
    gather_model,
    int64s,
    model,
    npy,
    raw,
    typed,
    value,
    with_w,
)
from onnx import ModelProto, TensorProto
from onnx.helper import make_node

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"5e" * 32 + b"\nsize 1048576\n"
CUT_SHORT = "truncated incomplete short"


def pytorch_zip() -> bytes:
    """An archive laid out like a PyTorch checkpoint; its pickle is an empty dict."""
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, data in {
            "archive/data.pkl": pickle.dumps({}, protocol=2),
            "archive/data/0": W.tobytes(),
            "archive/version": b"3\n",
        }.items():
            archive.writestr(zipfile.ZipInfo(name), data)
    return stream.getvalue()


def wrong_files() -> Iterator[Case]:
    whole = model().SerializeToString()
    headless = model()
    headless.ClearField("opset_import")
    page = b"<!DOCTYPE html>\n<html><body><h1>404 Not Found</h1></body></html>\n"

    yield Case("empty_file", b"", refuse="empty zero-length")
    yield Case("truncated_download", whole[: len(whole) // 2], refuse=CUT_SHORT)
    yield Case("truncated_after_graph", headless, refuse=f"opset {CUT_SHORT}")
    yield Case("git_lfs_pointer", LFS_POINTER, refuse="lfs")
    yield Case("html_error_page", page, refuse="html")
    yield Case("pytorch_zip", pytorch_zip(), refuse="zip pytorch")


def broken_external_data() -> Iterator[Case]:
    beside = with_w(external("w", W, "weights.bin", length=W.nbytes))
    too_small = f"{CUT_SHORT} smaller bounds beyond"
    outside = "outside escape"

    yield Case("external_missing", beside, refuse="weights.bin")
    yield Case("external_short", beside, files={"weights.bin": W.tobytes()[:-8]}, refuse=too_small)
    yield Case(
        "external_offset_past_end",
        with_w(external("w", W, "weights.bin", offset=4096, length=W.nbytes)),
        files={"weights.bin": W.tobytes()},
        refuse=f"{too_small} offset",
    )
    # The pointer text is longer than this tensor, so a size check alone passes it.
    yield Case("external_is_lfs_pointer", beside, files={"weights.bin": LFS_POINTER}, refuse="lfs")
    yield Case(
        "external_leaves_folder",
        with_w(external("w", W, "../weights.bin")),
        files={"weights.bin": W.tobytes()},
        model_path="inner/model.onnx",
        refuse=outside,
    )
    yield Case(
        "external_link_leaves_folder",
        beside,
        files={"elsewhere.bin": W.tobytes()},
        links={"inner/weights.bin": "elsewhere.bin"},
        model_path="inner/model.onnx",
        refuse=f"{outside} link",
    )


def broken_graphs() -> Iterator[Case]:
    yield Case("cycle", model(dense_nodes(b="y"), weights=[raw("w", W)]), refuse="cycle cyclic circular topological")
    yield Case("undefined_tensor", model(dense_nodes(b="stray")), refuse="stray")
    yield Case("output_never_produced", model(outputs=[value("stray", Y.shape)]), refuse="stray")
    yield Case(
        "tensor_defined_twice", model([make_node("MatMul", ["x", "w"], ["biased"]), *dense_nodes()]), refuse="biased"
    )

    def ending_in(op: str, domain: str = "") -> ModelProto:
        return model([*dense_nodes(y="z"), make_node(op, ["z"], ["y"], domain=domain)])

    yield Case("unknown_operator", ending_in("Frobnicate"), refuse="frobnicate")
    vendor = ending_in("Relu", "com.example")
    vendor.opset_import.add(domain="com.example", version=1)
    yield Case("known_name_in_unknown_domain", vendor, refuse="com.example")

    yield Case("future_opset", model(opset=99), refuse="opset")
    yield Case("shape_mismatch", with_w(raw("w", eighths(5, 3, step=7))), refuse="shape dimension")
    yield Case("type_mismatch", with_w(raw("w", W.astype(np.int32))), refuse="int32")


def broken_sizes() -> Iterator[Case]:
    mismatch = "size bytes elements length short"
    too_big = "overflow large memory allocate exceeds"

    short_raw = raw("w", W)
    short_raw.raw_data = short_raw.raw_data[:-8]
    yield Case("raw_data_short", with_w(short_raw), refuse=mismatch)

    short_typed = typed("w", W, TensorProto.FLOAT)
    del short_typed.float_data[-2:]
    yield Case("float_data_short", with_w(short_typed), refuse=mismatch)

    def reading_first_row(*dims: int) -> ModelProto:
        table = TensorProto(name="table", data_type=TensorProto.FLOAT, dims=dims)
        return model(
            [make_node("Gather", ["table", "row"], ["y"])],
            weights=[table],
            inputs=[value("row", [1], TensorProto.INT64)],
            outputs=[value("y", [None, None])],
        )

    for name, (dims, words) in {
        "initializer_dims_overflow": ((2**62, 4), too_big),
        "initializer_dims_terabytes": ((2**38, 4), f"{too_big} {mismatch}"),
        "initializer_dim_negative": ((-4, 4), "negative"),
    }.items():
        row = {"row": np.zeros(1, np.int64)}
        yield Case(name, reading_first_row(*dims), row, refuse=words)

    for name, side in {"result_overflows": 2**31, "result_terabytes": 2**19}.items():
        grown = model(
            [make_node("Expand", ["x", "dims"], ["y"])],
            weights=[int64s("dims", side, side, *X.shape)],
            outputs=[value("y", [None] * 4)],
        )
        yield Case(name, grown, refuse=too_big)


def broken_inputs() -> Iterator[Case]:
    for name, index in {"gather_past_end": 4, "gather_before_start": -5}.items():
        ids = {"ids": np.array([0, index], np.int64)}
        yield Case(name, gather_model(), ids, refuse="range bounds")

    ragged = np.array([[1.0], [2.0, 3.0]], dtype=object)
    for name, (data, words) in {
        "input_wrong_shape": (npy(X.reshape(4, 2)), "shape dimension"),
        "input_wrong_rank": (npy(X.ravel()), "rank shape dimension"),
        "input_wrong_type": (npy(X.astype(np.int32)), "int32"),
        "npy_empty": (b"", f"empty {CUT_SHORT}"),
        "npy_truncated_header": (npy(X)[:40], f"{CUT_SHORT} header"),
        "npy_truncated_data": (npy(X)[:-8], f"{CUT_SHORT} elements bytes"),
        "npy_pickled_objects": (npy(ragged), "pickle object"),
    }.items():
        yield Case(name, model(), {"x": data}, refuse=words)

    two = model(dense_nodes(b="lift"), weights=[raw("w", W)], inputs=[value("x", X.shape), value("lift", B.shape)])
    yield Case("input_missing", two, refuse="lift")
    yield Case("input_unknown_name", model(), {"x": X, "stray": B}, refuse="stray")


GROUPS = [wrong_files, broken_external_data, broken_graphs, broken_sizes, broken_inputs]
BROKEN = [case for group in GROUPS for case in group()]
