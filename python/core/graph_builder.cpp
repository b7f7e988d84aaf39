// What the PyTorch backend builds graph IR with.

#include "tegula/graph_builder.hpp"

#include "module.hpp"

namespace tegula::python {
namespace {

using detail::GraphArgument;
using detail::GraphValue;
using Values = std::vector<GraphValue>;

// With what the graph borrows until it is compiled.
struct Builder {
  detail::GraphBuilder graph;
  Arrays constants;
  std::vector<nb::object> custom_ops;
};

GraphArgument argument_of(nb::handle given) {
  if (given.is_none()) return {};
  if (nb::isinstance<GraphValue>(given)) return nb::cast<GraphValue>(given);
  if (nb::isinstance<Extent>(given)) return nb::cast<Extent>(given);
  if (nb::isinstance<nb::int_>(given)) return nb::cast<int64_t>(given);
  if (nb::isinstance<nb::float_>(given)) return nb::cast<double>(given);
  if (nb::isinstance<nb::str>(given)) return nb::cast<std::string>(given);
  std::vector<GraphArgument> items;
  for (const nb::handle item : given) items.push_back(argument_of(item));
  return items;
}

nb::object result_of(const GraphArgument& result) {
  const auto convert = []<class T>(const T& value) -> nb::object {
    if constexpr (std::same_as<T, std::vector<GraphArgument>>) {
      nb::list items;
      for (const GraphArgument& item : value) items.append(result_of(item));
      return items;
    } else {
      return nb::cast(value, nb::rv_policy::copy);
    }
  };
  return std::visit(convert, result);
}

nb::object call_function(Builder& self, std::string_view function, nb::handle arguments) {
  return result_of(self.graph.call(function, std::get<std::vector<GraphArgument>>(argument_of(arguments))));
}

GraphValue constant(Builder& self, nb::object array) {
  return self.graph.constant(borrow_constant(self.constants, std::move(array), "a constant"));
}

Values custom(Builder& self, const CustomOp& op, const Values& inputs, nb::handle attributes) {
  self.custom_ops.push_back(nb::find(op));
  return self.graph.custom(op, attributes_for(op, attributes), inputs);
}

Values gradients(Builder& self, const Values& inputs, GraphValue gradient, const nb::callable& forward) {
  return self.graph.gradients(inputs, gradient,
                              [&](const Values& given) { return nb::cast<GraphValue>(forward(Values(given))); });
}

CompiledPartition compile(Builder& self, const Device& device, bool fuse, bool winograd, bool tune) {
  const CompileOptions options{.fuse = fuse, .winograd = winograd, .tune = tune, .copy_constants = true};
  CompiledPartition compiled = without_gil([&] { return self.graph.compile(device, options); });
  self.constants = {};
  return compiled;
}

// A negative Extent would stand for an unknown one, unless it is computed.
void construct_dim(Extent* self, int64_t number) { new (self) Extent(number < 0 ? Extent(0) - -number : number); }

}  // namespace

void bind_graph_builder(nb::module_& module) {
  nb::class_<Extent>(module, "Dim", nb::is_final())
      .def("__init__", construct_dim, "number"_a)
      .def(
          "__add__", [](const Extent& a, const Extent& b) { return a + b; }, "other"_a)
      .def(
          "__sub__", [](const Extent& a, const Extent& b) { return a - b; }, "other"_a)
      .def(
          "__mul__", [](const Extent& a, const Extent& b) { return a * b; }, "other"_a)
      .def(
          "__floordiv__", [](const Extent& a, const Extent& b) { return a / b; }, "other"_a)
      .def("minimum", Extent::min, "other"_a)
      .def("maximum", Extent::max, "other"_a)
      .def_ro("text", &Extent::name);
  nb::class_<GraphValue>(module, "GraphValue", nb::is_final()).def_prop_ro("dtype", [](const GraphValue& self) {
    return name_of(self.dtype);
  });
  nb::class_<Builder>(module, "GraphBuilder", nb::is_final())
      .def(nb::init<>())
      .def(
          "set_origin", [](Builder& self, const std::string& origin) { self.graph.set_origin(origin); }, "origin"_a)
      .def(
          "allow_tf32", [](Builder& self, bool allows) { self.graph.allow_tf32(allows); }, "allows"_a)
      .def("call", call_function, "function"_a, "arguments"_a)
      .def("constant", constant, "array"_a)
      .def("custom", custom, "op"_a, "inputs"_a, "attributes"_a)
      .def("gradients", gradients, "inputs"_a, "gradient"_a, "forward"_a)
      .def("compile", compile, "device"_a, "fuse"_a, "winograd"_a, "tune"_a);
}

}  // namespace tegula::python
