"""Fixtures for all tests: the devices to run on, and the `marquet` command."""

import functools
import os
import secrets
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from places import COMMAND, PACKAGE

import marquet

BACK_ENDS = "reference,cpu,opencl,cuda"

# The processes that tests start find the same package and helpers.
os.environ.update(MARQUET_PYTHON=sys.executable, PYTHONPATH=f"{PACKAGE.parent}:{Path(__file__).parent}")
# Ray stays on loopback, reports nothing, and does not let a busy machine starve its workers.
os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0", RAY_worker_niceness="0")
os.environ.update(RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S="60")
# Ray Serve opens one port of each replica on every address regardless, so the clusters demand a secret.
os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32))
# A background job inherits a Ctrl-C that is ignored, and some tests press it.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption(
        "--devices",
        default=os.environ.get("MARQUET_TEST_DEVICES", BACK_ENDS),
        help=f"the devices for tests that take one (default: $MARQUET_TEST_DEVICES, or {BACK_ENDS})",
    )
    parser.addoption(
        "--long", action="store_true", help="also run the tests marked long, and sweep where others sample"
    )
    parser.addoption("--sanitized", action="store_true", help="the build has a sanitizer, so memory cannot be capped")


def pytest_generate_tests(metafunc):
    """Runs a test that takes `device` on each device, unless it lists its own with `indirect=True`."""
    listed = any("device" in str(mark.args[0]) for mark in metafunc.definition.iter_markers("parametrize"))
    if "device" in metafunc.fixturenames and not listed:
        metafunc.parametrize("device", metafunc.config.getoption("devices").split(","), indirect=True)


def pytest_collection_modifyitems(config, items):
    for item in items:
        if item.get_closest_marker("long_on_opencl") and "[opencl" in item.name:
            item.add_marker("long")
    if not config.getoption("long"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("long")])
        items[:] = [item for item in items if not item.get_closest_marker("long")]


@functools.cache
def open_engine(name):
    """The engine, which then stays open between tests, or the reason why there is none."""
    try:
        return marquet.Engine(name)
    except marquet.Error as error:
        return str(error)


@pytest.fixture
def device(request):
    """The name of a device. The test is skipped, with the reason, if this machine lacks it."""
    if request.param not in request.config.getoption("devices").split(","):
        pytest.skip(f"{request.param} is not among --devices")
    if isinstance(problem := open_engine(request.param), str):
        pytest.skip(problem)
    return request.param


@pytest.fixture(scope="session")
def command():
    """Runs the `marquet` command, checks its exit status, and returns the finished process."""

    def run(*arguments, status=0, **options):
        process = subprocess.run([COMMAND, *map(str, arguments)], capture_output=True, text=True, **options)
        assert process.returncode == status, process.stdout + process.stderr
        return process

    return run
