"""A model's text is never code or a path."""

import json

import numpy as np
import onnx
import pytest
from text_models import normal, parse

import marquet

MARK = "stranger"
NAME = f'../{MARK}"*/ #error \n</script><img src=x>{{}}%s'


def model_with_hostile_names():
    model = onnx.load_from_string(
        parse("g (float[n, 4] x) => (float[n, 4] y) { z = MatMul(x, w)  y = Softmax(z) }", w=normal(4, 4))
    )
    graph = model.graph
    graph.name = model.producer_name = model.doc_string = NAME
    for named in [*graph.input, *graph.output, *graph.initializer, *graph.node]:
        named.name += NAME
    for node in graph.node:
        node.input[:], node.output[:] = ([name + NAME for name in names] for names in (node.input, node.output))
    graph.input[0].type.tensor_type.shape.dim[0].dim_param = NAME
    return model.SerializeToString()


@pytest.mark.parametrize("device", ["opencl", "cuda"], indirect=True)
def test_no_name_reaches_a_kernel_or_a_path(device, tmp_path):
    model = marquet.load(model_with_hostile_names(), device, dump_folder=tmp_path / "dump")
    np.testing.assert_allclose(model.run({"x" + NAME: normal(3, 4)})["y" + NAME].sum(1), 1, rtol=1e-5)
    sources = [path.read_text() for path in tmp_path.glob("dump/*.c[lu]")]
    assert sources and not any(MARK in source for source in sources)
    assert not list(tmp_path.rglob(f"*{MARK}*"))


def test_names_stay_text_in_the_page(command, tmp_path):
    (tmp_path / "model.onnx").write_bytes(model_with_hostile_names())
    np.savez(tmp_path / "x.npz", **{"x" + NAME: normal(3, 4)})
    command("inspect", "model.onnx", "-i", "x.npz", "--html", "page.html", "--device", "cpu", cwd=tmp_path)
    page = (tmp_path / "page.html").read_text()
    assert json.dumps(NAME)[1:-1].replace("<", "\\u003c") in page
    assert "<img" not in page
