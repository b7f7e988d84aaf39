#pragma once

// What DLPack does not say about an array. All of it needs the GIL, and a `label` is what a message calls the value.

#include <nanobind/nanobind.h>

#include <string>

namespace tegula::python {

namespace nb = nanobind;

// Null unless the program has imported it.
nb::handle imported_torch();
// Whether it is one of PyTorch's.
bool is_tensor(nb::handle value);
// The value itself, unless its memory does not hold its elements as kernels read them.
nb::object readable(nb::handle value, const std::string& label);
// The value itself: a kernel may write it, so no copy will do.
nb::object writable(nb::handle value, const std::string& label);
// Counts a new version of each tensor among the values, as an in-place op does. Autograd and frozen weights rely on
// that.
void note_writes(nb::handle values);

}  // namespace tegula::python
