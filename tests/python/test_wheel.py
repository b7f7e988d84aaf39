"""The wheel that `make wheel` leaves in dist/, in a new environment outside the checkout."""

import os
import re
import shutil
import sys
import sysconfig
import zipfile
from pathlib import Path

import numpy as np
import pytest
from harness import ROOT
from programs import model_bytes, output_of

# Of those that the manylinux standards promise.
SYSTEM = r"linux-vdso|/lib.*/ld-linux|lib(c|m|dl|rt|pthread|z|gcc_s|stdc\+\+)\.so"


@pytest.fixture(scope="module")
def wheel():
    found = list(ROOT.glob(f"dist/tegula-*-cp{sysconfig.get_config_var('py_version_nodot')}-*.whl"))
    assert found, "run `make wheel` first"
    return max(found, key=os.path.getmtime)


@pytest.fixture(scope="module")
def venv(wheel, tmp_path_factory):
    """It has only Tegula and NumPy, which is linked in so that no network is needed."""
    folder = tmp_path_factory.mktemp("wheel") / "my énv"
    output_of(sys.executable, "-m", "venv", "--without-pip", folder)
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python"]
    output_of(*pip, "install", "--no-index", "--no-deps", wheel, env=clean_environment())
    (packages,) = folder.glob("lib/*/site-packages")
    for part in Path(np.__file__).parents[1].glob("numpy*"):
        (packages / part.name).symlink_to(part)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture
def package(venv):
    return next(venv.glob("lib/*/site-packages/tegula"))


def clean_environment():
    return {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "LD_LIBRARY_PATH")}


def in_venv(venv, program, *arguments, **options):
    return output_of(venv / "bin" / program, *arguments, env=clean_environment(), **options)


def test_its_size_and_contents(wheel):
    assert wheel.stat().st_size < 40e6
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
        entry_points = archive.read(next(name for name in names if name.endswith("entry_points.txt"))).decode()
    assert "[torch_dynamo_backends]\ntegula = tegula.torch:backend" in entry_points
    sources = [path for path in (ROOT / "python/tegula").rglob("*") if path.suffix in (".py", ".pyi", ".typed")]
    assert {str(path.relative_to(ROOT / "python")) for path in sources} <= set(names)
    assert any(name.endswith("licenses/LICENSE") for name in names)


@pytest.mark.skipif(not shutil.which("dpkg"), reason="the licences come from Debian's packages")
def test_each_carried_library_has_its_licence(package):
    licences = " ".join(path.name for path in package.parent.glob("tegula-*/licenses/third-party/*"))
    carried = [re.match(r"lib(?:tegula-)?([a-z]+)", path.name)[1] for path in package.glob("lib/*.so.*")]
    assert "protobuf" in carried
    assert [name for name in [*carried, "llvm", "nanobind"] if name not in licences] == []


def test_it_needs_only_what_every_linux_has(package):
    for binary in [package / "bin/tegula", package / "lib/libtegula.so", *package.glob("_core.*.so")]:
        needed = [line.strip() for line in output_of("ldd", binary, env=clean_environment()).splitlines()]
        assert [line for line in needed if str(package) not in line and not re.match(SYSTEM, line)] == []


def test_the_environments_own_libraries_come_first(venv, package):
    """Otherwise conda's PyTorch, imported after us, would get a libstdc++ and an OpenMP that it cannot use."""
    for binary in [package / "lib/libtegula.so", *package.glob("_core.*.so")]:
        assert "(RUNPATH)" not in output_of("readelf", "--dynamic", binary)
    script = "import tegula; print(*(line for line in open('/proc/self/maps') if 'libgomp' in line))"
    mapped = in_venv(venv, "python", "-c", script)
    assert "libgomp" in mapped and str(package) not in mapped


def test_the_package_and_the_command_run_a_model(venv, tmp_path):
    (tmp_path / "model.onnx").write_bytes(model_bytes("square (float[n] x) => (float[n] y) { y = Mul(x, x) }"))
    np.save(tmp_path / "x.npy", np.float32([1, 2, 3]))
    script = "import tegula, numpy; print(tegula.load('model.onnx').run({'x': numpy.load('x.npy')})['y'])"
    assert in_venv(venv, "python", "-c", script, cwd=tmp_path) == "[1. 4. 9.]\n"
    in_venv(venv, "tegula", "run", "model.onnx", "--input", "x=x.npy", "--output-dir", ".", cwd=tmp_path)
    assert np.load(tmp_path / "output_0.npy").tolist() == [1, 4, 9]
    assert "absent.onnx" in in_venv(venv, "tegula", "run", "absent.onnx", cwd=tmp_path, status=1)


def test_a_plugin_builds_against_it_and_shares_its_library(venv, package, tmp_path):
    shutil.copy(ROOT / "tests/consumer/consumer.cpp", tmp_path)
    (tmp_path / "CMakeLists.txt").write_text("""
        cmake_minimum_required(VERSION 3.25)
        project(plugin CXX)
        find_package(Tegula REQUIRED)
        add_library(twice MODULE consumer.cpp)
        target_link_libraries(twice PRIVATE Tegula::tegula)""")
    # Against another copy, where the plugin's run path then leads.
    other = shutil.copytree(package, tmp_path / "other", copy_function=os.link)
    (other / "lib/libtegula.so").unlink()
    shutil.copy(package / "lib/libtegula.so", other / "lib")
    output_of("cmake", "-S.", "-Bbuild", "-GNinja", f"-DCMAKE_PREFIX_PATH={other}", cwd=tmp_path)
    output_of("cmake", "--build", "build", cwd=tmp_path)
    script = """if True:
        import numpy, tegula
        y = numpy.zeros(3)
        tegula.load_plugin("build/libtwice.so").kernels["twice"](numpy.arange(3.0), y)
        print(y, *{line.split(maxsplit=5)[5] for line in open("/proc/self/maps") if "libtegula.so" in line})"""
    assert in_venv(venv, "python", "-c", script, cwd=tmp_path).strip() == f"[0. 2. 4.] {package}/lib/libtegula.so"
    shutil.rmtree(other)
