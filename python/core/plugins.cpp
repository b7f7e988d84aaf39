#include "module.hpp"

namespace tegula::python {
namespace {

nb::dict defaults_of(const CustomOp& op) {
  nb::dict defaults;
  for (const auto& [name, attribute] : op.attributes) {
    const auto convert = []<class T>(const T& value) {
      if constexpr (std::same_as<T, Buffer>) return to_array(value).attr("copy")();
      else return nb::cast(value);
    };
    defaults[nb::cast(name)] = std::visit(convert, attribute);
  }
  return defaults;
}

size_t count_outputs(const CustomOp& op, std::vector<TensorInfo> operands, nb::handle given) {
  if (!op.shapes) return 1;
  if (std::ssize(operands) != op.inputs)
    throw Error(ErrorKind::argument,
                op.kind + " takes " + std::to_string(op.inputs) + " inputs, got " + std::to_string(operands.size()));
  for (const Buffer& constant : op.constants)
    operands.push_back({"", constant.dtype(), {constant.shape().begin(), constant.shape().end()}});
  return op.shapes(operands, attributes_for(op, given)).size();
}

KernelArgument argument_of(nb::handle given, Arrays& arrays, const auto& label) {
  if (nb::isinstance<nb::tuple>(given)) {
    Arrays own;
    const Buffer number = own.borrow(given[0], false, label);
    return with_element(number.dtype(),
                        [&]<class T>(T /*zero*/) { return KernelArgument(T(number.to_vector<T>().at(0))); });
  }
  if (!nb::isinstance<nb::list>(given)) return arrays.borrow(given, true, label);
  std::vector<Buffer> list;
  for (const nb::handle item : given) list.push_back(arrays.borrow(item, true, label));
  return list;
}

void call_kernel(const Kernel& kernel, const Device& device, nb::handle given) {
  Arrays arrays;
  std::vector<KernelArgument> arguments;
  const auto label = [&] {
    return "argument " + std::to_string(arguments.size() + 1) + " of kernel \"" + kernel.name() + "\"";
  };
  for (const nb::handle item : given) arguments.push_back(argument_of(item, arrays, label));
  const std::optional<CudaStream> stream = arrays.stream_for(device);
  without_gil([&] { run_now(device, kernel, arguments, stream); });
}

}  // namespace

Attributes attributes_for(const CustomOp& op, nb::handle mapping) {
  Attributes attributes = op.attributes;
  for (const auto& [name, value] : attributes_of(mapping)) {
    const auto known = attributes.find(name);
    if (known == attributes.end() || known->second.index() != value.index())
      throw Error(ErrorKind::argument, op.kind + " has no attribute '" + name + "' of that type");
    known->second = value;
  }
  return attributes;
}

void bind_plugins(nb::module_& module) {
  nb::class_<CustomOp>(module, "CustomOp", nb::is_final())
      .def_ro("kind", &CustomOp::kind)
      .def_ro("inputs", &CustomOp::inputs)
      .def_prop_ro("attributes", defaults_of)
      .def("count_outputs", count_outputs, "inputs"_a, "attributes"_a);
  nb::class_<Kernel>(module, "Kernel", nb::is_final())
      .def_prop_ro("name", &Kernel::name)
      .def("may_write", may_write, "index"_a)
      .def("__call__", call_kernel, "device"_a, "arguments"_a);
  module.def(
      "load_plugin",
      [](const std::filesystem::path& path) {
        Plugin plugin = without_gil([&] { return open_plugin(path.string()); });
        return std::pair(std::move(plugin.ops), std::move(plugin.kernels));
      },
      "path"_a);
}

}  // namespace tegula::python
