"""Writes the files that each fuzzer starts from, into FOLDER/onnx, FOLDER/npy and FOLDER/package."""

import contextlib
import sys
from pathlib import Path

from awkward.blocks import npy
from awkward.broken import BROKEN
from awkward.ordinary import ORDINARY

import marquet

models, arrays, packages = (Path(sys.argv[1], name) for name in ("onnx", "npy", "package"))
for folder in (models, arrays, packages):
    folder.mkdir(parents=True, exist_ok=True)

for case in [*ORDINARY, *BROKEN]:
    (models / case.name).write_bytes(case.model if isinstance(case.model, bytes) else case.model.SerializeToString())
    for tensor in case.inputs.values():
        (arrays / case.name).write_bytes(tensor if isinstance(tensor, bytes) else npy(tensor))
for path in (Path(__file__).parents[1] / "python/data/cases").glob("*/model.onnx"):
    (models / path.parent.name).write_bytes(path.read_bytes())
for case in ORDINARY:
    # Those with external data are not whole here.
    with contextlib.suppress(marquet.Error):
        marquet.compile(models / case.name, packages / case.name, "reference")
