#include "module.hpp"

namespace tegula::python {
namespace {

void construct(Model* self, nb::handle source, const std::string& device, int threads, std::vector<CustomOp> ops,
               std::string_view dtype, bool fuse, bool winograd, bool tune) {
  const ModelOptions options{device, threads, fuse, winograd, tune, std::move(ops), dtype_named(dtype)};
  if (nb::bytes bytes; nb::try_cast(source, bytes)) {
    const std::span view(static_cast<const std::byte*>(bytes.data()), bytes.size());
    without_gil([&] { return new (self) Model(view, options); });
  } else {
    const auto path = nb::cast<std::filesystem::path>(source);
    without_gil([&] { return new (self) Model(path.string(), options); });
  }
}

void prepare(const Model& model, const std::map<std::string, Shape>& least,
             const std::map<std::string, Shape>& greatest) {
  std::map<std::string, std::vector<ExtentRange>> shapes;
  for (const auto& [name, lows] : least) {
    std::vector<ExtentRange>& shape = shapes[name];
    for (const int64_t low : lows) shape.emplace_back(low, greatest.at(name).at(shape.size()));
  }
  model.prepare(shapes);
}

nb::list run(const Model& model, nb::handle inputs) {
  Arrays arrays;
  const std::vector<Buffer> borrowed = borrow_all(arrays, inputs, model.inputs(), false);
  if (!arrays.are_on_host()) throw Error(ErrorKind::argument, "CUDA arrays must be PyTorch's; see torch.from_dlpack");
  Tensors named;
  for (size_t index = 0; index < borrowed.size(); ++index)
    named.emplace(model.inputs()[index].name, original_of(borrowed[index]));
  const Tensors results = without_gil([&] {
    Tensors made = model.run(named);
    for (const auto& [name, buffer] : made) host_memory(buffer);  // so that any download is done by now
    return made;
  });
  nb::list outputs;
  for (const TensorInfo& output : model.outputs()) outputs.append(to_array(results.at(output.name)));
  return outputs;
}

// `outputs` has None for each that `empty` must make, and gets that in its place.
void run_into(const Model& model, nb::handle inputs, nb::list outputs, const nb::callable& empty) {
  Arrays arrays;
  const std::vector<Buffer> borrowed = borrow_all(arrays, inputs, model.inputs(), false);
  const std::optional<CudaStream> stream = arrays.stream_for(model.device());
  const auto borrow_output = [&](size_t index) {
    return arrays.borrow(outputs[index], true, [&] { return "the output '" + model.outputs()[index].name + "'"; });
  };
  // A decoder is given dozens of caches, so those are borrowed now, while this thread has the GIL.
  std::vector<std::optional<Buffer>> given(model.outputs().size());
  for (size_t index = 0; index < given.size(); ++index)
    if (!outputs[index].is_none()) given[index] = borrow_output(index);
  const WithoutGil released;
  const auto output = [&](size_t index, DType type, const Shape& shape) {
    if (const std::optional<Buffer>& buffer = given[index]) return *buffer;
    return released.with_gil([&] {
      outputs[index] = empty(python_name(type), shape);
      return borrow_output(index);
    });
  };
  model.run(borrowed, output, stream);
}

}  // namespace

void bind_models(nb::module_& module) {
  nb::class_<Model>(module, "Model", nb::is_final())
      .def("__init__", construct, "source"_a, "device"_a, "threads"_a, "custom_ops"_a, "dtype"_a, "fuse"_a,
           "winograd"_a, "tune"_a)
      .def_prop_ro("inputs", [](const Model& model) { return model.inputs(); })
      .def_prop_ro("outputs", [](const Model& model) { return model.outputs(); })
      .def_prop_ro("device", [](const Model& model) { return model.device(); })
      .def("explain", &Model::explain, "shapes"_a, nb::call_guard<WithoutGil>())
      .def("prepare", prepare, "least"_a, "greatest"_a, nb::call_guard<WithoutGil>())
      .def("run", run, "inputs"_a)
      .def("run_into", run_into, "inputs"_a, "outputs"_a, "empty"_a);
}

}  // namespace tegula::python
