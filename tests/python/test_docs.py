"""Runs the examples in the README and docs/. C and C++ examples are built against an installed copy."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import example_models as models
import numpy as np
import pytest
from PIL import Image
from places import PACKAGE, ROOT

import marquet

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# CMake hangs if it inherits ThreadSanitizer from Python.
CMAKE = ["env", "-u", "LD_PRELOAD", "cmake"]


def blocks(page, language):
    return re.findall(rf"(?<!<!-- not run -->\n)^```{language}\n(.*?)^```$", page.read_text(), re.DOTALL | re.MULTILINE)


def programs(language):
    return [(page, block) for page in PAGES for block in blocks(page, language) if "int main(" in block]


def scripts():
    for page in PAGES:
        if script := "".join(blocks(page, "python")):
            marks = [pytest.mark.integration] if re.search("^import (torch|ray)$", script, re.MULTILINE) else []
            yield pytest.param(script, id=page.name, marks=marks)


def command_lists():
    for page in PAGES:
        if lines := re.findall("^marquet (.*)", "".join(blocks(page, "sh")).replace("\\\n", ""), re.MULTILINE):
            yield pytest.param(lines, id=page.name)


def check(*words, **environment):
    process = subprocess.run(list(map(str, words)), capture_output=True, text=True, env=os.environ | environment)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    """The files that examples speak of."""
    monkeypatch.chdir(tmp_path)
    models.saved(models.classifier(), tmp_path)
    samples = np.random.default_rng(0).random((8, 3, 224, 224), np.float32)
    np.save("input.npy", samples[:1])
    np.savez("samples.npz", input=samples)
    Image.fromarray((255 * samples[0].T).astype(np.uint8)).save("photo.jpg")
    Path("labels.txt").write_text("".join(f"class {number}\n" for number in range(10)))


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """An installation that has been moved, so that it cannot lean on the place where it was made."""
    folder = tmp_path_factory.mktemp("installed")
    check(*CMAKE, "--install", PACKAGE.parents[1], "--prefix", folder / "before")
    return (folder / "before").rename(folder / "after")


@pytest.mark.parametrize("script", list(scripts()))
def test_python(script):
    Path("example.py").write_text(script)
    check(sys.executable, "example.py")


@pytest.mark.parametrize("lines", list(command_lists()))
def test_commands(command, lines):
    for line in lines:
        command(*shlex.split(line, comments=True))


def test_cpp_with_the_cmake_package(prefix):
    (usage,) = blocks(ROOT / "docs/install.md", "cmake")
    project = "cmake_minimum_required(VERSION 3.25)\nproject(consumer CXX)\nset(CMAKE_CXX_STANDARD 17)\n"
    names = []
    for number, (page, source) in enumerate(programs("cpp")):
        names.append(f"{page.stem}_{number}")
        Path(f"{names[-1]}.cpp").write_text(source)
        project += f"add_executable({names[-1]} {names[-1]}.cpp)\n" + usage.replace("application", names[-1])
    Path("CMakeLists.txt").write_text(project)
    check(*CMAKE, "-B", "build", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    check(*CMAKE, "--build", "build")
    assert names
    for name in names:
        check(f"build/{name}")


def test_c_with_pkg_config(prefix):
    (folder,) = prefix.glob("**/pkgconfig")
    flags = check("pkg-config", "--cflags", "--libs", "marquet", PKG_CONFIG_PATH=str(folder)).split()
    ((_, source),) = programs("c")
    Path("main.c").write_text(source)
    check("cc", "-std=c99", "-pedantic", "-Wall", "-Werror", "main.c", *flags)
    scores = check("./a.out", LD_LIBRARY_PATH=str(folder.parent)).split()
    assert list(map(float, scores)) == pytest.approx([0.1] * 10)


def test_the_installed_command(prefix):
    assert check(prefix / "bin/marquet", "--version") == f"marquet {marquet.__version__}\n"


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CONTRIBUTING.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([\w./-]+)(?:#[\w-]+)?\)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
