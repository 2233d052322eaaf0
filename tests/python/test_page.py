"""The page of `marquet inspect --html`, in headless Chromium."""

import html
import json
import re
import subprocess

import example_models as models
import numpy as np
import onnx
import pytest

pytestmark = pytest.mark.integration


def in_browser(page, script):
    """The value of a function body, run after the page's own script."""
    probe = f"<script>document.body.textContent = JSON.stringify((() => {{ {script} }})())</script>"
    page.write_text(page.read_text() + probe)
    # The sandbox cannot start as root, and the page is our own.
    words = ["chromium", "--headless", "--no-sandbox", f"--user-data-dir={page.parent / 'profile'}", "--dump-dom"]
    words.append("--window-size=1280,800")
    dump = subprocess.run([*words, page.as_uri()], capture_output=True, text=True, check=True, timeout=120).stdout
    return json.loads(html.unescape(re.search("<body[^>]*>(.*)</body>", dump, re.DOTALL)[1]))


def page_of(command, model, folder, *options):
    command("inspect", models.saved(model, folder), "--html", folder / "page.html", "--device", "cpu", *options)
    return folder / "page.html"


def test_it_shows_kernels_with_their_nodes_times_and_buffers(command, tmp_path):
    model = models.classifier()
    name = model.graph.node[0].name = '</script><img src=x onerror="document.title=1"> {{script}} <!--'
    found = in_browser(
        page_of(command, model, tmp_path),
        """const text = (id) => document.getElementById(id).innerText;
        const first = text("details");
        document.querySelector("#rows .row:last-child").click();
        return {first, last: text("details"), images: document.images.length, title: document.title,
                blocks: document.querySelectorAll("#blocks rect").length};""",
    )
    assert name in found["first"]
    assert "make_active" in found["first"]
    assert re.search(r"FLOP/s, \d+% of the limit", found["first"])
    assert "make_output" in found["last"]
    assert found["blocks"] > 0
    assert found["images"] == 0
    assert found["title"].endswith("model.onnx")


def test_a_node_can_be_found_among_5000(command, tmp_path):
    model = models.negate()
    names = ["x", *(f"v{n}" for n in range(4999)), "y"]
    del model.graph.node[:]
    for n in range(5000):
        operands = [names[n], names[max(n - 7, 0)]]
        model.graph.node.append(onnx.helper.make_node("Max", operands, [names[n + 1]], f"node_{n}"))
    np.save(tmp_path / "x.npy", np.ones((4, 4), np.float32))
    found = in_browser(
        page_of(command, model, tmp_path, "--no-optimize", "-i", tmp_path / "x.npy"),
        """const search = document.getElementById("search");
        search.value = "NODE_4321";
        search.dispatchEvent(new Event("input"));
        const row = document.querySelector(".row.chosen"), box = row.getBoundingClientRect();
        return {rows: row.parentNode.children.length, text: row.textContent,
                middle: (box.top + box.bottom) / 2, height: innerHeight};""",
    )
    assert found["rows"] >= 5000
    assert "node_4321" in found["text"]
    assert 0 < found["middle"] < found["height"]
