"""What libtegula.so shows to the process that loads it."""

import subprocess

from harness import BINARIES

LIBRARY = BINARIES.parent / "lib" / "libtegula.so"


def inspect(*command):
    return subprocess.run([*command, LIBRARY], capture_output=True, text=True, check=True).stdout


def test_only_its_own_symbols_are_exported():
    symbols = inspect("nm", "--dynamic", "--defined-only", "--demangle", "--format=just-symbols").splitlines()
    own = ("tegula::", "typeinfo for tegula::", "typeinfo name for tegula::", "vtable for tegula::")
    assert [symbol for symbol in symbols if not symbol.startswith(own)] == []
    assert "typeinfo for tegula::Error" in symbols


def test_it_needs_no_shared_llvm():
    assert "LLVM" not in inspect("readelf", "--dynamic")
    assert "llvm::" not in inspect("nm", "--dynamic", "--undefined-only", "--demangle")
