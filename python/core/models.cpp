#include <algorithm>

#include "module.hpp"

namespace tegula::python {
namespace {

// With its names as Python has them, and as messages do.
struct NamedModel : Model {
  struct Name {
    nb::object key;
    std::string label;
  };

  explicit NamedModel(Model&& model) : Model(std::move(model)) {
    for (const TensorInfo& info : inputs())
      input_names.push_back({nb::cast(info.name), "the input '" + info.name + "'"});
    for (const TensorInfo& info : outputs())
      output_names.push_back({nb::cast(info.name), "the output '" + info.name + "'"});
  }

  std::vector<Name> input_names, output_names;
};

void construct(NamedModel* self, nb::handle source, const std::string& device, int threads, std::vector<CustomOp> ops,
               std::string_view dtype, bool fuse, bool winograd, bool tune) {
  const ModelOptions options{device, threads, fuse, winograd, tune, std::move(ops), dtype_named(dtype)};
  if (nb::bytes bytes; nb::try_cast(source, bytes)) {
    const std::span view(static_cast<const std::byte*>(bytes.data()), bytes.size());
    new (self) NamedModel(without_gil([&] { return Model(view, options); }));
  } else {
    const auto path = nb::cast<std::filesystem::path>(source);
    new (self) NamedModel(without_gil([&] { return Model(path.string(), options); }));
  }
}

void prepare(const NamedModel& model, const std::map<std::string, Shape>& least,
             const std::map<std::string, Shape>& greatest) {
  std::map<std::string, std::vector<ExtentRange>> shapes;
  for (const auto& [name, lows] : least) {
    std::vector<ExtentRange>& shape = shapes[name];
    for (const int64_t low : lows) shape.emplace_back(low, greatest.at(name).at(shape.size()));
  }
  model.prepare(shapes);
}

Buffer borrow_input(Arrays& arrays, nb::handle array, const NamedModel::Name& name) {
  return arrays.borrow(array, false, [&] { return name.label; });
}

// The results are NumPy's.
nb::dict run_on_host(const NamedModel& model, const std::vector<nb::object>& inputs) {
  Arrays arrays;
  std::vector<Buffer> buffers;
  buffers.reserve(inputs.size());
  for (const nb::object& input : inputs) {
    const Buffer* const result = read_only_result(input);
    buffers.push_back(result != nullptr ? *result : borrow_input(arrays, input, model.input_names[buffers.size()]));
  }
  if (!arrays.are_on_host()) throw Error(ErrorKind::argument, "CUDA arrays must be PyTorch's; see torch.from_dlpack");
  const std::vector<Buffer> results = without_gil([&] {
    std::vector<Buffer> made = model.run_in_order(buffers);
    for (const Buffer& buffer : made)
      if (model.device().target().kind != DeviceKind::cpu) host_memory(buffer);  // so that its download is done by now
    return made;
  });
  nb::dict outputs;
  for (size_t index = 0; index < results.size(); ++index)
    outputs[model.output_names[index].key] = to_array(results[index]);
  return outputs;
}

// Each output that the caller has not given comes from `empty`, beside the tensor.
nb::dict run_into(const NamedModel& model, const std::vector<nb::object>& inputs, const nb::dict& given,
                  nb::handle empty, nb::handle tensor) {
  Arrays arrays;
  std::vector<Buffer> buffers;
  buffers.reserve(inputs.size());
  for (const nb::object& input : inputs)
    buffers.push_back(borrow_input(arrays, input, model.input_names[buffers.size()]));
  const std::optional<CudaStream> stream = arrays.stream_for(model.device());
  nb::dict outputs;
  const auto use_as_output = [&](size_t index, nb::handle array) {
    outputs[model.output_names[index].key] = array;
    return arrays.borrow(array, true, [&] { return model.output_names[index].label; });
  };
  // A decoder is given dozens of caches, so those are borrowed now, while this thread has the GIL.
  std::vector<std::optional<Buffer>> borrowed;
  for (const auto& [key, label] : model.output_names) {
    outputs[key] = nb::none();  // which keeps the file's order
    const size_t index = borrowed.size();
    borrowed.push_back(given.contains(key) ? std::optional(use_as_output(index, writable(given[key], label)))
                                           : std::nullopt);
  }
  {
    const WithoutGil released;
    const auto output = [&](size_t index, DType type, const Shape& shape) {
      if (const std::optional<Buffer>& buffer = borrowed[index]) return *buffer;
      return released.with_gil([&] { return use_as_output(index, empty(python_name(type), shape, tensor)); });
    };
    model.run(buffers, output, stream);
  }
  note_writes(given.values());
  return outputs;
}

nb::dict run(const NamedModel& model, nb::handle inputs, const std::optional<nb::dict>& outputs, nb::handle empty) {
  std::vector<nb::object> arrays;
  arrays.reserve(model.input_names.size());
  for (const auto& [key, label] : model.input_names) arrays.push_back(readable(inputs[key], label));
  const auto tensor = std::ranges::find_if(arrays, is_tensor);
  // A KV cache that grows in place shares memory with earlier results, and PyTorch has no read-only tensors.
  if (tensor == arrays.end() && !outputs) return run_on_host(model, arrays);
  return run_into(model, arrays, outputs.value_or(nb::dict()), empty, tensor != arrays.end() ? *tensor : nb::none());
}

}  // namespace

void bind_models(nb::module_& module) {
  nb::class_<NamedModel>(module, "Model", nb::is_final())
      .def("__init__", construct, "source"_a, "device"_a, "threads"_a, "custom_ops"_a, "dtype"_a, "fuse"_a,
           "winograd"_a, "tune"_a)
      .def_prop_ro("inputs", [](const NamedModel& model) { return model.inputs(); })
      .def_prop_ro("outputs", [](const NamedModel& model) { return model.outputs(); })
      .def_prop_ro("device", [](const NamedModel& model) { return model.device(); })
      .def("explain", &Model::explain, "shapes"_a, nb::call_guard<WithoutGil>())
      .def("prepare", prepare, "least"_a, "greatest"_a, nb::call_guard<WithoutGil>())
      .def("run", run, "inputs"_a, "outputs"_a.none(), "empty"_a);
}

}  // namespace tegula::python
