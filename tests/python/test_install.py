"""`cmake --install`, used from outside the tree, and what the libraries export."""

import os
import re
import shlex
import shutil

import pytest
from harness import ROOT
from programs import BUILD, output_of

PRINTED = ["2", "4", "6", "refused"]


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Moved after it was installed."""
    folder = tmp_path_factory.mktemp("install")
    output_of("cmake", "--install", BUILD, "--prefix", folder / "first")
    yield (folder / "first").rename(folder / "tegula 0.1")
    shutil.rmtree(folder)


@pytest.fixture
def consumer(tmp_path):
    return shutil.copytree(ROOT / "tests/consumer", tmp_path / "consumer")


def test_find_package(prefix, consumer):
    output_of("cmake", "-S.", "-Bbuild", "-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=consumer)
    output_of("cmake", "--build", "build", cwd=consumer)
    assert output_of(consumer / "build/consumer").split() == PRINTED
    assert str(prefix) in output_of("ldd", consumer / "build/consumer")


def test_pkg_config(prefix, consumer):
    (description,) = prefix.rglob("tegula.pc")
    environment = os.environ | {"PKG_CONFIG_PATH": str(description.parent)}
    flags = shlex.split(output_of("pkg-config", "--cflags", "--libs", "tegula >= 0.1", env=environment))
    output_of("g++", "-std=c++20", "consumer.cpp", *flags, "-o", "consumer", cwd=consumer)
    environment["LD_LIBRARY_PATH"] = str(description.parents[1])
    assert output_of(consumer / "consumer", env=environment).split() == PRINTED


def test_the_install_does_not_need_the_checkout(prefix):
    assert "cpu" in output_of(prefix / "bin/tegula", "devices")
    assert str(prefix) in output_of("ldd", prefix / "bin/tegula")
    for file in [*prefix.rglob("*.cmake"), *prefix.rglob("*.pc")]:
        assert str(ROOT) not in file.read_text()


def exports(library):
    return output_of("nm", "--dynamic", "--defined-only", "--demangle", "--just-symbols", library).splitlines()


def test_the_library_exports_only_what_its_headers_declare():
    text = "".join(header.read_text() for header in (ROOT / "include/tegula").iterdir())
    declared = set(re.findall(r"\w+", re.sub(r"//.*", "", text)))
    internal = {folder.name for folder in (ROOT / "src").rglob("*") if folder.is_dir()}
    symbols = exports(BUILD / "lib/libtegula.so")
    assert any(symbol.startswith("tegula::Model::Model(") for symbol in symbols)
    for symbol in symbols:
        name = re.match(r"(?:typeinfo name for |typeinfo for |vtable for )?tegula::([\w:~]+)", symbol)
        assert name, symbol
        *scopes, last = name[1].replace("~", "").split("::")
        assert {*scopes, last} <= declared and not internal.intersection(scopes), symbol


def test_the_module_exports_only_its_entry_point():
    modules = list(BUILD.glob("python/tegula/_core.*.so"))
    assert modules
    for module in modules:
        assert exports(module) == ["PyInit__core"]


def test_a_build_names_all_the_packages_that_it_lacks(tmp_path):
    hidden = ["-DCMAKE_DISABLE_FIND_PACKAGE_LLVM=ON", "-DCMAKE_DISABLE_FIND_PACKAGE_fmt=ON", "-DPROTOC=OFF"]
    message = output_of("cmake", "-S", ROOT, "-B", tmp_path, "-GNinja", *hidden, status=1)
    assert "sudo apt-get install llvm-19-dev libfmt-dev protobuf-compiler\n" in message
