"""The pretrained models of bench/pretrained.py agree with ONNX Runtime. They are downloaded and exported first."""

import subprocess
import sys

import pytest
from places import ROOT

BENCH = ROOT / "bench"


@pytest.mark.long
@pytest.mark.parametrize("device", ["cpu", "cuda"], indirect=True)
def test_pretrained_models_agree(device, tmp_path):
    command = [sys.executable, BENCH / "pretrained.py", f"--device={device}", f"--folder={tmp_path}", "--seconds=0"]
    process = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    assert process.returncode == 0, process.stdout
