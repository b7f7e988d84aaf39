#include "module.hpp"

#include <nanobind/stl/tuple.h>

namespace tegula::python {
namespace {

// Messages quote paths and names from files, which need not be UTF-8.
void raise_error(const std::exception_ptr& thrown, void* type) {
  constexpr const char* kinds[] = {"trace", "argument", "fault", "file", "unsupported", "device", "internal"};
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const nb::handle error_type = static_cast<PyObject*>(type);
    const nb::object message = nb::bytes(error.what()).attr("decode")("utf-8", "backslashreplace");
    const nb::object status = error.status() ? nb::cast(*error.status()) : nb::none();
    PyErr_SetObject(error_type.ptr(), error_type(message, kinds[static_cast<size_t>(error.kind())], status).ptr());
  }
}

Attribute attribute_of(nb::handle value, const std::string& name) {
  const auto as = [&]<class T>(T read) {
    return nb::try_cast(value, read) ? std::optional<Attribute>(std::move(read)) : std::nullopt;
  };
  std::optional<Attribute> attribute;
  if (nb::isinstance<nb::int_>(value)) {
    attribute = as(int64_t());
  } else if (nb::isinstance<nb::float_>(value)) {
    attribute = Attribute(nb::cast<double>(value));
  } else if (nb::isinstance<nb::str>(value)) {
    attribute = as(std::string());
  } else if (nb::isinstance<nb::list>(value) || nb::isinstance<nb::tuple>(value)) {
    bool has_float = false;
    for (const nb::handle item : value) has_float |= nb::isinstance<nb::float_>(item);
    attribute = has_float ? as(std::vector<float>()) : as(std::vector<int64_t>());
  } else if (nb::ndarray_check(value)) {
    Arrays arrays;
    const Buffer borrowed = arrays.borrow(value, false, [&] { return "the attribute '" + name + "'"; });
    if (arrays.are_on_host()) {
      const Buffer copy(borrowed.shape(), borrowed.dtype());
      borrowed.copy_to(const_cast<void*>(host_memory(copy).data));
      attribute = copy;
    }
  }
  if (attribute) return *attribute;
  throw Error(ErrorKind::argument, "the attribute '" + name +
                                       "' must be a number, a string, a list of numbers or an array on the host, got " +
                                       nb::repr(value).c_str());
}

nb::tuple describe(nb::handle array) {
  Arrays arrays;
  const Buffer buffer = arrays.borrow(array, false, [] { return std::string("an input"); });
  return nb::make_tuple(python_name(buffer.dtype()), nb::tuple(nb::cast(buffer.shape())));
}

void bind_devices(nb::module_& module) {
  module.def("devices", [] {
    std::vector<std::tuple<std::string, bool, std::string>> rows;
    for (const DeviceInfo& info : without_gil(devices)) rows.emplace_back(info.name, info.available, info.description);
    return rows;
  });
  nb::class_<Device>(module, "Device", nb::is_final())
      .def(
          "__init__",
          [](Device* self, const std::string& name, int threads, bool tf32) {
            without_gil([&] { return new (self) Device(name, {.threads = threads, .tf32 = tf32 ? 1 : 0}); });
          },
          "name"_a = "", "threads"_a = 0, "tf32"_a = false)
      .def_prop_ro("name", &Device::name)
      .def_prop_ro("threads", &Device::threads);
}

}  // namespace

Attributes attributes_of(nb::handle mapping) {
  Attributes attributes;
  for (const nb::handle key : mapping) {
    const auto name = nb::cast<std::string>(key);
    attributes.emplace(name, attribute_of(mapping[key], name));
  }
  return attributes;
}

std::vector<Buffer> borrow_all(Arrays& arrays, nb::handle sequence, const std::vector<TensorInfo>& infos,
                               bool are_outputs, std::span<Slot> slots) {
  const std::string role = are_outputs ? "output" : "input";
  const nb::tuple items(sequence);
  if (items.size() != infos.size())
    throw Error(ErrorKind::argument,
                "expected " + std::to_string(infos.size()) + " " + role + "s, got " + std::to_string(items.size()));
  std::vector<Buffer> buffers;
  buffers.reserve(infos.size());
  for (const nb::handle item : items)
    buffers.push_back(arrays.borrow(
        item, are_outputs, [&] { return "the " + role + " '" + infos[buffers.size()].name + "'"; },
        slots.empty() ? nullptr : &slots[buffers.size()]));
  return buffers;
}

}  // namespace tegula::python

NB_MODULE(_core, module) {
  using namespace tegula::python;
  // Compiled graphs live in PyTorch's caches until the process ends.
  nb::set_leak_warnings(false);
  module.attr("__version__") = TEGULA_VERSION;
  nb::object error = nb::module_::import_("tegula._error").attr("Error");
  module.attr("Error") = error;
  nb::register_exception_translator(raise_error, error.release().ptr());
  import_numpy();
  module.def("describe", describe, "array"_a);
  module.def("is_tensor", is_tensor, "value"_a.none());
  module.def("readable", readable, "value"_a.none(), "label"_a);
  module.def("writable", writable, "value"_a.none(), "label"_a);
  module.def("note_writes", note_writes, "values"_a);
  bind_devices(module);
  bind_plugins(module);
  bind_graphs(module);
  bind_graph_builder(module);
  bind_models(module);
}
