#pragma once

// NumPy's arrays, through its C interface: a decoder passes dozens in each step, and gets as many back. All of it needs
// the GIL.

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <optional>

#include "tegula/interop.hpp"

namespace tegula::python {

namespace nb = nanobind;

// Before any of the others.
void import_numpy();

struct PlainArray {
  nb::dlpack::dltensor tensor;
  bool is_writable;
};
// Nothing but for an aligned array of NumPy's own numbers, in the host's byte order. The result points into `strides`.
std::optional<PlainArray> plain_array(nb::handle value, Shape& strides);
// The value itself, but for a NumPy scalar or an array that kernels cannot read as it is, which are copied.
nb::object in_plain_memory(nb::handle value);

// An array that shares the buffer's memory, and keeps it alive.
nb::object to_array(const Buffer& buffer);
// The buffer, if it is read-only and the value shows all of it, just as `to_array` did. That lets a KV cache that is
// fed back grow in place.
const Buffer* read_only_result(nb::handle value);

}  // namespace tegula::python
