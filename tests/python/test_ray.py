"""Ray Data and Ray Serve, on a cluster of two nodes on this machine, driven by Triton's client."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import example_models as models
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import marquet

pytestmark = pytest.mark.integration
LIMIT = 100_000


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.fixture(scope="module")
def ray():
    import ray
    from ray.cluster_utils import Cluster

    cluster = Cluster()
    for _ in range(2):
        cluster.add_node(num_cpus=1, object_store_memory=200 << 20, include_dashboard=False)
    ray.init(cluster.address, log_to_driver=False)
    yield ray
    ray.shutdown()
    cluster.shutdown()


def test_the_predictor_adds_outputs_to_a_dataset(ray, tmp_path):
    from marquet.ray import Predictor, SharedModel

    path = models.saved(models.look_up(), tmp_path)
    model = SharedModel(path, "cpu")
    path.unlink()
    dataset = ray.data.from_items([{"key": n, "ids": np.array([n % 10, 3])} for n in range(50)])
    rows = dataset.map_batches(Predictor, fn_constructor_args=[model], batch_size=8, concurrency=1).take_all()
    assert sorted(row["key"] for row in rows) == list(range(50))
    for row in rows:
        assert_array_equal(row["rows"], models.TABLE[[row["key"] % 10, 3]])


@pytest.fixture(scope="module")
def server(ray, tmp_path_factory):
    """The address of `marquet serve`, with a replica on each node."""
    path, port = models.saved(models.look_up(), tmp_path_factory.mktemp("served"), "table.onnx"), free_port()
    options = ["--port", port, "--replicas", 2, "--max-batch", 8, "--max-request-bytes", LIMIT, "--device", "cpu"]
    words = [sys.executable, "-m", "marquet", "serve", path, "--address", ray.get_runtime_context().gcs_address]
    with subprocess.Popen([*words, *map(str, options)], stdout=subprocess.PIPE, text=True) as process:
        try:
            assert f"Serving http://127.0.0.1:{port}/v2/models/table\n" in process.stdout
            yield f"127.0.0.1:{port}"
        finally:
            process.terminate()
    assert process.returncode == 0


def infer(address, ids, binary=True):
    from tritonclient import http

    tensor = http.InferInput("ids", ids.shape, "INT64").set_data_from_numpy(ids, binary)
    with http.InferenceServerClient(address) as client:
        result = client.infer("table", [tensor], outputs=[http.InferRequestedOutput("rows", binary)], request_id="7")
    assert result.get_response()["id"] == "7"
    return result.as_numpy("rows")


def test_tritons_client_reads_health_and_metadata(server):
    from tritonclient import http

    with http.InferenceServerClient(server) as client:
        assert client.is_server_live() and client.is_server_ready() and client.is_model_ready("table")
        assert not client.is_model_ready("other")
        assert client.get_server_metadata()["extensions"] == ["binary_tensor_data"]
        assert client.get_model_metadata("table")["outputs"] == [
            {"name": "rows", "datatype": "FP32", "shape": [-1, -1, 4]}
        ]


@pytest.mark.parametrize("binary", [True, False])
def test_tritons_client_gets_answers_and_errors(server, binary):
    from tritonclient.utils import InferenceServerException

    ids = np.array([[1, 2, 3], [9, 0, -1]])
    assert_array_equal(infer(server, ids, binary), models.TABLE[ids], strict=True)
    with pytest.raises(InferenceServerException, match="make_rows"):
        infer(server, ids + 10, binary)


def test_a_request_over_the_limit_is_refused(server):
    request = urllib.request.Request(f"http://{server}/v2/models/table/infer", b" " * (LIMIT + 1))
    with pytest.raises(urllib.error.HTTPError) as caught:
        urllib.request.urlopen(request)
    assert caught.value.code == 413
    assert str(LIMIT) in json.load(caught.value)["error"]


def test_requests_survive_the_death_of_a_replica(ray, server):
    from ray import serve
    from tritonclient.utils import InferenceServerException

    def running_replicas():
        details = ray.get(serve.context._get_global_client()._controller.get_serve_instance_details.remote())
        replicas = details["applications"]["marquet"]["deployments"]["marquet"]["replicas"]
        return {replica["pid"]: replica["node_id"] for replica in replicas if replica["state"] == "RUNNING"}

    def client(seed):
        random, answers = np.random.default_rng(seed), []
        while not done.is_set():
            ids = random.integers(0, 10, random.integers(1, 3, 2))
            try:
                assert_array_equal(infer(server, ids), models.TABLE[ids])
                answers.append(True)
            except InferenceServerException as error:
                assert error.status() in ("500", "503") and error.message()
                answers.append(False)
        return answers

    before, done = running_replicas(), threading.Event()
    assert len(set(before.values())) == 2
    with ThreadPoolExecutor(4) as pool:
        clients = [pool.submit(client, seed) for seed in range(4)]
        try:
            time.sleep(1)
            os.kill(next(iter(before)), signal.SIGKILL)
            deadline = time.monotonic() + 120
            while not running_replicas().keys() - before.keys():
                assert time.monotonic() < deadline, "the replica was not replaced"
                time.sleep(0.5)
            time.sleep(1)
        finally:
            done.set()
    for answers in (future.result() for future in clients):
        assert answers[0] and answers[-1]


def test_requests_are_joined_only_where_they_fit(ray, monkeypatch):
    from marquet.ray.batching import require_batch_axis, run_batch

    model, shapes = marquet.load(models.look_up().SerializeToString(), "cpu"), []
    run = model.run
    monkeypatch.setattr(model, "run", lambda inputs, **_: shapes.append(inputs["ids"].shape) or run(inputs))
    requests = [np.array(ids) for ids in ([[1, 2]], [[3]], [[4, 5], [6, 7]], [[99]])]
    *answers, failure = run_batch(model, [{"ids": ids} for ids in requests], 60)
    assert shapes == [(3, 2), (2, 1), (1, 1), (1, 1)]
    assert isinstance(failure, marquet.Error)
    for ids, answer in zip(requests, answers, strict=False):
        assert_array_equal(answer["rows"], models.TABLE[ids])
    with pytest.raises(marquet.Error, match="free first axis"):
        require_batch_axis(marquet.load(models.identity("float", [1, 2]).SerializeToString(), "cpu"))


@pytest.mark.parametrize(
    ("changes", "tail", "message"),
    [
        ({"data": [1.5, 2]}, b"", "regular list of INT64"),
        ({"data": [[1], [2, 3]]}, b"", "regular list"),
        ({"data": [1, 2**70]}, b"", "does not fit"),
        ({"data": [1]}, b"", "needs 2 values"),
        ({"shape": [-1]}, b"", "its shape must be"),
        ({"datatype": "BYTES"}, b"", "its datatype is BYTES"),
        ({"name": None}, b"", '"name" must be given'),
        ({"parameters": {"binary_data_size": 16}}, bytes(8), "8 left"),
        ({"parameters": {"binary_data_size": 8}}, bytes(8), "needs 16 bytes"),
        ({}, bytes(8), "belong to no input"),
    ],
)
def test_a_malformed_tensor_is_refused(ray, changes, tail, message):
    from marquet.ray.protocol import read_request

    text = json.dumps({"inputs": [{"name": "ids", "datatype": "INT64", "shape": [2], "data": [1, 2]} | changes]})
    with pytest.raises(marquet.Error, match=message):
        read_request(bytearray(text.encode() + tail), str(len(text)), ["rows"])
