#include "ndarrays.hpp"

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#include <numpy/arrayobject.h>

#include <algorithm>
#include <array>

#include "arrays.hpp"

namespace tegula::python {
namespace {

// What an array from `to_array` holds as its base.
struct Result {
  static constexpr const char* capsule_name = "tegula.Result";

  Buffer buffer;
  HostMemory memory;  // with its strides in bytes
};

PyArrayObject* as_ndarray(nb::handle value) {
  return PyArray_Check(value.ptr()) ? reinterpret_cast<PyArrayObject*>(value.ptr()) : nullptr;
}

std::optional<nb::dlpack::dtype_code> code_of(char kind) {
  using enum nb::dlpack::dtype_code;
  switch (kind) {
    case 'f': return Float;
    case 'i': return Int;
    case 'u': return UInt;
    case 'b': return Bool;
    default: return std::nullopt;
  }
}

// A new reference.
PyArray_Descr* descriptor_of(DType type) {
  static std::array<PyArray_Descr*, 32> known;  // by DType, and never freed
  PyArray_Descr*& descriptor = known.at(static_cast<size_t>(type));
  if (descriptor == nullptr) {
    const nb::object name = type == bf16 ? nb::module_::import_("ml_dtypes").attr("bfloat16")
                                         : nb::object(nb::str(std::string(python_name(type)).c_str()));
    if (PyArray_DescrConverter(name.ptr(), &descriptor) == 0) throw nb::python_error();
  }
  Py_INCREF(descriptor);
  return descriptor;
}

nb::object checked(PyObject* made) {
  if (made == nullptr) throw nb::python_error();
  return nb::steal(made);
}

}  // namespace

void import_numpy() {
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
}

std::optional<PlainArray> plain_array(nb::handle value, Shape& strides) {
  PyArrayObject* const array = as_ndarray(value);
  if (array == nullptr || !PyArray_ISBEHAVED_RO(array) || PyArray_ISUSERDEF(array)) return std::nullopt;
  const std::optional<nb::dlpack::dtype_code> code = code_of(PyArray_DESCR(array)->kind);
  if (!code) return std::nullopt;
  const int64_t bytes = PyArray_ITEMSIZE(array);
  strides.assign(PyArray_STRIDES(array), PyArray_STRIDES(array) + PyArray_NDIM(array));
  for (int64_t& stride : strides) stride /= bytes;
  const nb::dlpack::dtype type = {static_cast<std::uint8_t>(*code), static_cast<std::uint8_t>(8 * bytes), 1};
  return PlainArray{{PyArray_DATA(array),
                     {nb::device::cpu::value, 0},
                     PyArray_NDIM(array),
                     type,
                     PyArray_DIMS(array),
                     strides.data()},
                    PyArray_ISWRITEABLE(array) != 0};
}

nb::object in_plain_memory(nb::handle value) {
  PyArrayObject* const array = as_ndarray(value);
  if (array != nullptr ? PyArray_ISBEHAVED_RO(array) : !PyArray_IsScalar(value.ptr(), Generic))
    return nb::borrow(value);
  return checked(PyArray_CheckFromAny(value.ptr(), nullptr, 0, 0, NPY_ARRAY_ALIGNED | NPY_ARRAY_NOTSWAPPED, nullptr));
}

nb::object to_array(const Buffer& buffer) {
  auto* const result = new Result{buffer, host_memory(buffer)};
  nb::capsule owner(result, Result::capsule_name, [](void* held) noexcept { delete static_cast<Result*>(held); });
  auto& [data, strides, is_writable] = result->memory;
  PyArray_Descr* const descriptor = descriptor_of(buffer.dtype());
  for (int64_t& stride : strides) stride *= PyDataType_ELSIZE(descriptor);
  nb::object array = checked(PyArray_NewFromDescr(&PyArray_Type, descriptor, static_cast<int>(strides.size()),
                                                  buffer.shape().data(), strides.data(), const_cast<void*>(data),
                                                  is_writable ? NPY_ARRAY_WRITEABLE : 0, nullptr));
  if (PyArray_SetBaseObject(as_ndarray(array), owner.release().ptr()) < 0) throw nb::python_error();
  return array;
}

const Buffer* read_only_result(nb::handle value) {
  PyArrayObject* const array = as_ndarray(value);
  if (array == nullptr) return nullptr;
  // A view's base is the array that it shows.
  PyObject* base = PyArray_BASE(array);
  while (base != nullptr && as_ndarray(base) != nullptr) base = PyArray_BASE(as_ndarray(base));
  if (base == nullptr || PyCapsule_IsValid(base, Result::capsule_name) == 0) return nullptr;
  const auto& [buffer, memory] = *static_cast<const Result*>(PyCapsule_GetPointer(base, Result::capsule_name));
  const nb::object descriptor = nb::steal(reinterpret_cast<PyObject*>(descriptor_of(buffer.dtype())));
  bool is_same = !memory.writable && PyArray_DATA(array) == memory.data &&
                 descriptor.is(reinterpret_cast<PyObject*>(PyArray_DESCR(array))) &&
                 std::ranges::equal(std::span(PyArray_DIMS(array), PyArray_NDIM(array)), buffer.shape());
  for (size_t axis = 0; is_same && axis < memory.strides.size(); ++axis)
    is_same = buffer.shape()[axis] == 1 || PyArray_STRIDES(array)[axis] == memory.strides[axis];
  return is_same ? &buffer : nullptr;
}

}  // namespace tegula::python
