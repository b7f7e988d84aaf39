#include <bit>

#include "module.hpp"
#include "tegula/graph_builder.hpp"

namespace tegula::python {
namespace {

using PythonExtent = std::optional<std::variant<int64_t, std::string>>;
using Shapes = std::map<std::string, Shape>;

// With the arrays that its constants borrow.
template <class T>
struct Holding {
  T value;
  std::shared_ptr<Arrays> constants = std::make_shared<Arrays>();
};

TensorInfo make_info(const std::string& name, std::string_view dtype, const std::vector<PythonExtent>& shape) {
  TensorInfo info{name, dtype_named(dtype), {}};
  for (const PythonExtent& extent : shape)
    info.shape.push_back(extent ? std::visit([](const auto& value) { return Extent(value); }, *extent) : Extent());
  return info;
}

std::vector<PythonExtent> shape_of(const TensorInfo& info) {
  std::vector<PythonExtent> shape;
  for (const Extent& extent : info.shape) {
    if (extent.value >= 0) shape.emplace_back(extent.value);
    else if (extent.name.empty()) shape.emplace_back();
    else shape.emplace_back(extent.name);
  }
  return shape;
}

void bind_records(nb::module_& module) {
  nb::class_<TensorInfo>(module, "TensorInfo", nb::is_final())
      .def(
          "__init__",
          [](TensorInfo* self, const std::string& name, std::string_view dtype,
             const std::vector<PythonExtent>& shape) { new (self) TensorInfo(make_info(name, dtype, shape)); },
          "name"_a, "dtype"_a, "shape"_a)
      .def_ro("name", &TensorInfo::name)
      .def_prop_ro("dtype", [](const TensorInfo& info) { return python_name(info.dtype); })
      .def_prop_ro("shape", shape_of)
      .def_prop_ro("layout", [](const TensorInfo& info) { return static_cast<std::uint64_t>(info.layout); });
  nb::class_<KernelInfo>(module, "KernelInfo", nb::is_final())
      .def_ro("name", &KernelInfo::name)
      .def_ro("nodes", &KernelInfo::nodes)
      .def_ro("schedule", &KernelInfo::schedule)
      .def_ro("declined", &KernelInfo::declined)
      .def_ro("predicted_ms", &KernelInfo::predicted_ms);
}

void call(const CompiledPartition& compiled, nb::handle inputs, nb::handle outputs,
          std::optional<std::uintptr_t> given_stream) {
  Arrays arrays;
  const std::vector<Buffer> read = borrow_all(arrays, inputs, compiled.inputs(), false);
  const std::vector<Buffer> written = borrow_all(arrays, outputs, compiled.outputs(), true);
  const std::optional<CudaStream> stream = arrays.stream_for(compiled.device(), given_stream);
  const WithoutGil released;
  compiled.execute(read, [&](size_t index, DType /*type*/, const Shape& /*shape*/) { return written[index]; }, stream);
}

// A partition of a PyTorch graph. Its slots change only under the GIL.
struct Stage {
  CompiledPartition compiled;
  std::vector<Slot> inputs, outputs;
};

std::vector<Slot> slots_for(const std::vector<Shape>& orders, const std::vector<TensorInfo>& infos) {
  if (orders.size() != infos.size()) throw Error(ErrorKind::argument, "expected an order for each tensor");
  std::vector<Slot> slots;
  for (const Shape& order : orders) slots.push_back({std::ranges::is_sorted(order) ? Shape() : order});
  return slots;
}

void run_stage(Stage& stage, nb::handle inputs, nb::handle outputs, Shape symbols, nb::handle new_bytes) {
  const CompiledPartition& compiled = stage.compiled;
  Arrays arrays;
  const std::vector<Buffer> read = borrow_all(arrays, inputs, compiled.inputs(), false, stage.inputs);
  const std::vector<Buffer> written = borrow_all(arrays, outputs, compiled.outputs(), true, stage.outputs);
  std::optional<CudaStream> stream = arrays.stream_for(compiled.device());
  // PyTorch's allocator follows the stream's order, so these may be freed as soon as the work is on the stream.
  std::vector<nb::object> lent;
  const WithoutGil released;
  // A bad index is a device-side assert, as in eager mode, so the host need not wait to hear of it.
  if (stream) stream->asserts = true;
  if (stream)
    stream->allocate = [&](int64_t bytes) {
      return released.with_gil([&] {
        return std::bit_cast<void*>(nb::cast<std::uintptr_t>(lent.emplace_back(new_bytes(bytes)).attr("data_ptr")()));
      });
    };
  detail::with_symbols(compiled, std::move(symbols))
      .execute(read, [&](size_t index, DType /*type*/, const Shape& /*shape*/) { return written[index]; }, stream);
}

std::vector<KernelInfo> explain(const CompiledPartition& self, Shape symbols) {
  return detail::with_symbols(self, std::move(symbols)).explain();
}

std::vector<Shape> output_shapes(const CompiledPartition& self, const std::vector<Shape>& inputs) {
  const std::vector<TensorInfo>& infos = self.inputs();
  if (inputs.size() != infos.size())
    throw Error(ErrorKind::argument,
                "expected " + std::to_string(infos.size()) + " shapes, got " + std::to_string(inputs.size()));
  Shapes named;
  for (size_t index = 0; index < infos.size(); ++index) named.emplace(infos[index].name, inputs[index]);
  const Shapes found = self.output_shapes(named);
  std::vector<Shape> shapes;
  for (const TensorInfo& output : self.outputs()) shapes.push_back(found.at(output.name));
  return shapes;
}

void bind_partitions(nb::module_& module) {
  nb::class_<CompiledPartition>(module, "CompiledPartition", nb::is_final())
      .def_prop_ro("inputs", [](const CompiledPartition& self) { return self.inputs(); })
      .def_prop_ro("outputs", [](const CompiledPartition& self) { return self.outputs(); })
      .def("output_shapes", output_shapes, "inputs"_a)
      .def("explain", explain, "symbols"_a = nb::tuple(), nb::call_guard<WithoutGil>())
      .def("__call__", call, "inputs"_a, "outputs"_a, "stream"_a = nb::none());

  nb::class_<Stage>(module, "Stage", nb::is_final())
      .def(
          "__init__",
          [](Stage* self, const CompiledPartition& compiled, const std::vector<Shape>& inputs,
             const std::vector<Shape>& outputs) {
            new (self) Stage{compiled, slots_for(inputs, compiled.inputs()), slots_for(outputs, compiled.outputs())};
          },
          "compiled"_a, "input_orders"_a, "output_orders"_a)
      .def("__call__", run_stage, "inputs"_a, "outputs"_a, "symbols"_a, "new_bytes"_a);

  using Part = Holding<Partition>;
  nb::class_<Part>(module, "Partition", nb::is_final())
      .def_prop_ro("supported", [](const Part& self) { return self.value.supported(); })
      .def_prop_ro("reasons", [](const Part& self) { return self.value.reasons(); })
      .def("compile", [](const Part& self) {
        return without_gil([&] { return self.value.compile({}, {.copy_constants = true}); });
      });
}

void add_constant(Holding<Graph>& self, const std::string& name, nb::object array) {
  self.value.add_constant(name, borrow_constant(*self.constants, std::move(array), "the constant '" + name + "'"));
}

std::vector<Holding<Partition>> get_partitions(const Holding<Graph>& self, const Device& device) {
  std::vector<Holding<Partition>> partitions;
  for (const Partition& partition : without_gil([&] { return self.value.get_partitions(device); }))
    partitions.push_back({partition, self.constants});
  return partitions;
}

}  // namespace

Buffer borrow_constant(Arrays& arrays, nb::object array, const std::string& label) {
  // Assigning to a tensor's `data` frees its memory, unless another tensor shares it.
  if (nb::hasattr(array, "detach")) array = array.attr("detach")();
  Arrays probe;
  probe.borrow(array, false, [&] { return label; });
  if (!probe.are_on_host()) throw Error(ErrorKind::argument, label + " must be on the host");
  return arrays.borrow(array, false, [&] { return label; });
}

void bind_graphs(nb::module_& module) {
  bind_records(module);
  bind_partitions(module);
  using Self = Holding<Graph>;
  using Names = std::vector<std::string>;
  nb::class_<Self>(module, "Graph", nb::is_final())
      .def(
          "__init__",
          [](Self* self, int opset, std::vector<CustomOp> ops) { new (self) Self{Graph(opset, std::move(ops))}; },
          "opset"_a, "custom_ops"_a = nb::tuple())
      .def(
          "add_tensor",
          [](Self& self, const std::string& name, std::string_view dtype, const std::vector<PythonExtent>& shape) {
            self.value.add_tensor(make_info(name, dtype, shape));
          },
          "name"_a, "dtype"_a, "shape"_a)
      .def("add_constant", add_constant, "name"_a, "array"_a)
      .def(
          "add_op",
          [](Self& self, const std::string& kind, const Names& inputs, const Names& outputs, nb::handle attributes,
             const std::string& name) { self.value.add_op({kind, inputs, outputs, attributes_of(attributes), name}); },
          "kind"_a, "inputs"_a, "outputs"_a, "attributes"_a = nb::dict(), "name"_a = "")
      .def(
          "mark_output", [](Self& self, const std::string& name) { self.value.mark_output(name); }, "name"_a)
      .def("get_partitions", get_partitions, "device"_a);
}

}  // namespace tegula::python
