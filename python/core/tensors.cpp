#include "tensors.hpp"

#include "ndarrays.hpp"
#include "tegula/error.hpp"

namespace tegula::python {
namespace {

// Gives whether the tensor is negated lazily.
bool check_tensor(nb::handle tensor, const std::string& label) {
  static const nb::handle requires_grad = PyUnicode_InternFromString("requires_grad");
  static const nb::handle is_neg = PyUnicode_InternFromString("is_neg");
  if (nb::cast<bool>(tensor.attr(requires_grad)) && nb::cast<bool>(imported_torch().attr("is_grad_enabled")()))
    throw Error(ErrorKind::argument,
                label + " requires a gradient, which this call would lose; detach it, or use torch.no_grad()");
  return nb::cast<bool>(tensor.attr(is_neg)());
}

}  // namespace

nb::handle imported_torch() {
  static PyObject* const name = PyUnicode_InternFromString("torch");
  PyObject* const module = PyDict_GetItem(PyImport_GetModuleDict(), name);
  return module != Py_None ? module : nullptr;
}

bool is_tensor(nb::handle value) {
  static PyObject* type = nullptr;
  // Whoever has a tensor has imported PyTorch.
  if (type == nullptr && imported_torch()) type = nb::getattr(imported_torch(), "Tensor", nullptr).release().ptr();
  return type != nullptr && PyType_IsSubtype(Py_TYPE(value.ptr()), reinterpret_cast<PyTypeObject*>(type)) != 0;
}

nb::object readable(nb::handle value, const std::string& label) {
  if (!is_tensor(value)) return in_plain_memory(value);
  return check_tensor(value, label) ? value.attr("resolve_neg")() : nb::borrow(value);
}

nb::object writable(nb::handle value, const std::string& label) {
  if (is_tensor(value) && check_tensor(value, label))
    throw Error(ErrorKind::argument, label + " is negated lazily; call resolve_neg() on it");
  return nb::borrow(value);
}

void note_writes(nb::handle values) {
  nb::list tensors;
  for (const nb::handle value : values)
    if (is_tensor(value)) tensors.append(value);
  if (!tensors.empty()) imported_torch().attr("autograd").attr("graph").attr("increment_version")(tensors);
}

}  // namespace tegula::python
