"""The wheel, the source package and an install from git, each in a new environment outside the checkout."""

import os
import re
import subprocess
import venv
import zipfile

import example_models as models
import pytest
from places import ROOT

pytestmark = pytest.mark.long

SCRIPT = """
import importlib.metadata, marquet, pathlib
assert marquet.load("model.onnx").run({"x": [[1, 2]]})["y"].tolist() == [[-1, -2]]
assert pathlib.Path(marquet.__file__).with_name("_native.pyi").exists()
assert importlib.metadata.entry_points(group="torch_dynamo_backends", name="marquet")
"""


def install_and_try(requirement, folder):
    """Returns the environment's folder."""
    environment = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "MARQUET_PYTHON")}
    venv.create(folder / "venv", with_pip=True)
    models.saved(models.negate(), folder)
    for program, *words in (
        ["pip", "install", requirement],
        ["python", "-c", SCRIPT],
        ["marquet", "verify", "model.onnx"],
    ):
        subprocess.run([folder / "venv/bin" / program, *words], cwd=folder, env=environment, check=True)
    return folder / "venv"


def test_the_wheel_is_small_and_stands_alone(tmp_path):
    """It is built from the source package, so that is tested too."""
    subprocess.run(["make", "wheel", f"DIST={tmp_path / 'dist'}"], cwd=ROOT, check=True)
    (wheel,) = tmp_path.glob("dist/*manylinux*.whl")
    assert wheel.stat().st_size < 15_000_000
    assert "marquet/py.typed" in zipfile.ZipFile(wheel).namelist()
    (package,) = install_and_try(f"{wheel}[cuda]", tmp_path).glob("lib/*/site-packages/marquet")
    libraries = subprocess.check_output(["ldd", package / "bin/marquet", *package.glob("_native*.so")], text=True)
    for line in libraries.splitlines():
        if any(name in line for name in ("libmarquet", "libhwy", "libfmt", "libzip", "libstb")):
            assert str(tmp_path) in line
    # NVRTC is opened only beside a GPU, so this follows the library's search path by hand.
    section = subprocess.check_output(["readelf", "--dynamic", package / "libmarquet.so"], text=True)
    assert any((package / folder / "libnvrtc.so.13").exists() for folder in re.findall(r"\$ORIGIN/([^]:]+)", section))


def test_it_installs_from_git(tmp_path):
    assert (install_and_try(f"git+{ROOT.as_uri()}", tmp_path) / "bin/marquet").exists()
