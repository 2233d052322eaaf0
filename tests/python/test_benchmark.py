"""The benchmark counts a time only with a right answer."""

import subprocess
import sys

import example_models as models
import numpy as np
from places import ROOT


def test_a_wrong_answer_gets_no_speed_up(tmp_path):
    model = models.parse("negate (float[4] input) => (float[4] output) { output = Neg(input) }")
    x = np.arange(4, dtype=np.float32)
    for name, expected in {"resnet50": -x, "gpt2": x}.items():
        (folder := tmp_path / f"{name}_b1").mkdir()
        models.saved(model, folder)
        np.save(folder / "input.npy", x)
        np.save(folder / "output.npy", expected)
    words = [sys.executable, ROOT / "bench/run.py", "resnet50", "gpt2", "--folder", tmp_path]
    options = ["--peers=stored", "--seconds=0", "--parallel"]
    process = subprocess.run([*words, *options], capture_output=True, text=True)
    assert process.returncode == 1
    assert "| gpt2 | wrong" in process.stdout
    assert "geometric mean of 1 networks" in process.stdout
