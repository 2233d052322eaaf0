"""The pretrained models of bench/pretrained.py agree with ONNX Runtime. They are downloaded and exported first."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

BENCH = Path(__file__).parents[2] / "bench"


@pytest.mark.long
@pytest.mark.parametrize("device", ["cpu", "cuda"], indirect=True)
def test_pretrained_models_agree(device, tmp_path):
    command = [sys.executable, BENCH / "pretrained.py", f"--device={device}", f"--folder={tmp_path}", "--seconds=0"]
    process = subprocess.run(
        command, stdout=subprocess.PIPE, text=True, env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    )
    assert process.returncode == 0, process.stdout
