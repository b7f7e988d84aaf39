"""Fixtures that run the `tegula` command. The binaries are in $TEGULA_BUILD/bin, by default build/bin."""

import os
import sys
import zlib

import pytest

pytest.register_assert_rewrite("harness")

from harness import BINARIES, Tegula, require_device  # noqa: E402

# The build's package, here and in the processes that tests start.
sys.path.insert(0, str(BINARIES.parent / "python"))
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [sys.path[0], os.environ.get("PYTHONPATH")]))


def pytest_collection_modifyitems(items):
    """PoCL takes seconds for each kernel, so it gets a sample of the operator tests, unless TEGULA_OPENCL=all."""
    for item in items:
        is_slow = "opencl" in item.name and item.path.name not in ("test_gpu.py", "test_profiler.py")
        if is_slow and os.environ.get("TEGULA_OPENCL") != "all" and zlib.crc32(item.name.encode()) % 6 != 0:
            item.add_marker(pytest.mark.skip(reason="TEGULA_OPENCL=all runs it"))


@pytest.fixture(scope="session", autouse=True)
def kernel_cache(tmp_path_factory):
    """Keeps the tests out of the user's cache and tuning records, and verifies the IR after every pass."""
    os.environ["TEGULA_VERIFY"] = "1"
    os.environ["TEGULA_CACHE_DIR"] = str(tmp_path_factory.mktemp("kernels"))
    os.environ["POCL_CACHE_DIR"] = str(tmp_path_factory.mktemp("pocl"))
    os.environ["TEGULA_TUNING_FILE"] = ""


@pytest.fixture(params=["interp", "cpu", "sim:rcar-v3h", "opencl", "cuda"])
def tegula(request, tmp_path):
    """Runs models on each kind of device in turn. The simulated one has the least memory."""
    require_device(request.param)
    return Tegula(tmp_path, request.param)


@pytest.fixture(params=["sim:mlu270", "sim:rcar-v3h", "sim:cube"])
def sim(request, tmp_path):
    """Runs models on each simulated device in turn. Any report of the checker's fails the run."""
    return Tegula(tmp_path, request.param)


@pytest.fixture
def cpu(tmp_path):
    """For models that are too large for the interpreter."""
    return Tegula(tmp_path, "cpu")


@pytest.fixture
def interp(tmp_path):
    """For tests of the importer alone, which need no generated code."""
    return Tegula(tmp_path, "interp")


@pytest.fixture
def own_folder(tmp_path, monkeypatch):
    """Makes an empty folder the current one."""
    monkeypatch.chdir(tmp_path)
