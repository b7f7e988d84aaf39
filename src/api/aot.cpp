#include "tegula/aot.hpp"

#include <algorithm>

#include "aot/assembler.hpp"
#include "aot/header.hpp"
#include "aot/names.hpp"
#include "aot/size_classes.hpp"
#include "api/device.hpp"
#include "api/settings.hpp"
#include "frontends/model_file.hpp"
#include "graph/ops/custom_calls.hpp"
#include "planner/planner.hpp"
#include "planner/weights.hpp"
#include "runtime/launch/program.hpp"
#include "runtime/memory/buffer.hpp"
#include "schedule/chain_scheduler.hpp"
#include "tegula/tools.hpp"

namespace tegula {
namespace {

using aot::Interface;
using graph::Storage;

// For a processor whose cores cannot be counted from here.
constexpr int usual_threads = 4;

// The processor that a library is for. Nothing runs on its devices.
class Destination {
 public:
  Destination(const LibraryOptions& options, int threads)
      : options_(options),
        processor_(cpu::standalone_options(options.target, options.cpu)),
        backend_(cpu::make_backend(processor_)) {
    aot::check_library_name(options.name);
    threads = api::settle({.threads = threads}).threads;
    const bool is_host = options.target.empty() && options.cpu.empty();
    interface = {options.name, threads != 0 ? threads : is_host ? cpu::default_threads() : usual_threads};
  }

  Device device(int threads) const { return detail::Internals::make<Device>(backend_, threads); }
  const runtime::Backend& backend() const { return *backend_; }

  void write(cpu::Standalone program) const {
    const cpu::Archive archive = cpu::make_archive(std::move(program), processor_);
    const std::string header = aot::header_of(interface, archive);
    detail::OutputFiles files(options_.folder);
    files.add("lib" + options_.name + ".a", archive.bytes);
    files.add(options_.name + ".h", header);
    files.commit();
  }

  Interface interface;

 private:
  const LibraryOptions& options_;
  cpu::Options processor_;
  std::shared_ptr<runtime::Backend> backend_;
};

cpu::Standalone program_of(const std::string& path, const LibraryOptions& options, const ModelOptions& model,
                           Destination& destination) {
  aot::GivenExtents given;
  graph::ops::check_custom_ops(model.custom_ops);
  graph::Graph graph = frontends::import_with_shapes(
      path, model.custom_ops, [&](std::vector<TensorInfo>& inputs) { given = aot::apply_shapes(inputs, options); });
  Interface& interface = destination.interface;
  for (const auto& [values, kind] :
       {std::pair(&graph.inputs, Interface::Kind::input), std::pair(&graph.outputs, Interface::Kind::output)})
    for (const graph::NamedValue& each : *values)
      interface.parameters.push_back({each.name, kind, each.value->dtype, each.value->shape});
  interface.symbols = graph.symbols;
  interface.ranges = aot::ranges_of(interface, given);

  const int own_threads = cpu::default_threads();
  graph::KernelLibrary kernels(destination.device(own_threads), api::interpreter(), api::host(own_threads));
  graph::Plan plan =
      make_plan(std::move(graph), kernels, {.fuse = model.fuse, .winograd = model.winograd, .dtype = model.dtype});
  aot::drop_spare_capacity(plan);
  const graph::ChainScheduler scheduler(plan, kernels, destination.device(interface.threads), model.fuse,
                                        graph::TuningUse::none);
  graph::Ranges ranges = interface.ranges;
  ranges.resize(plan.symbol_count());
  return aot::assemble(interface, plan, chains_of(plan), aot::size_classes(ranges), destination.backend(),
                       [&](const graph::Chain& chain, const graph::Box& box) { return scheduler.calls(chain, box); });
}

// A buffer that was packed for one processor is packed again for the library's.
graph::Tensor constant_operand(const Buffer& buffer, const Device& device) {
  const Buffer dense = runtime::allocate(buffer.shape(), buffer.dtype());
  buffer.copy_to(runtime::state_of(dense).data);
  const graph::Tensor tensor = graph::constant_tensor(dense, graph::Layout::dense(graph::to_dims(dense.shape())));
  return runtime::state_of(buffer).panel != 0 ? graph::packed_weights(tensor, device) : tensor;
}

// Nothing for a scalar.
std::optional<graph::Tensor> add_parameter(Interface& interface, const TensorInfo& tensor, detail::Parameter formal) {
  graph::Dims shape;
  for (const Extent& extent : tensor.shape) {
    const auto index =
        static_cast<size_t>(std::ranges::find(interface.symbols, extent.name) - interface.symbols.begin());
    if (extent.value < 0 && index == interface.symbols.size()) interface.symbols.push_back(extent.name);
    shape.push_back(extent.value < 0 ? graph::Dim::symbol(index, extent.name) : extent.value);
  }
  const Interface::Kind kind = formal == detail::Parameter::scalar ? Interface::Kind::scalar
                               : formal == detail::Parameter::in   ? Interface::Kind::input
                                                                   : Interface::Kind::output;
  const auto index = static_cast<size_t>(std::ranges::count(interface.parameters, kind, &Interface::Parameter::kind));
  interface.parameters.push_back({tensor.name, kind, tensor.dtype, shape});
  if (kind == Interface::Kind::scalar) return std::nullopt;
  const Storage storage{kind == Interface::Kind::input ? Storage::Kind::input : Storage::Kind::output, tensor.dtype,
                        index};
  return graph::Tensor{std::make_shared<Storage>(storage), graph::Layout::dense(shape)};
}

// The parameter that takes each argument.
std::vector<detail::Parameter> formals_for(const Kernel& kernel,
                                           const std::vector<std::variant<TensorInfo, Buffer>>& arguments) {
  std::vector<detail::Parameter> formals = detail::Internals::program(kernel)->formals();
  const bool open_ended = !formals.empty() && formals.back() == detail::Parameter::list;
  const size_t fixed = formals.size() - (open_ended ? 1 : 0);
  if (arguments.size() < fixed || (!open_ended && arguments.size() > fixed))
    fail(ErrorKind::argument, "kernel \"{}\" takes {}{} arguments, got {}", kernel.name(),
         open_ended ? "at least " : "", fixed, arguments.size());
  formals.resize(arguments.size(), detail::Parameter::list);
  for (size_t index = 0; index < arguments.size(); ++index) {
    const auto insist = [&](bool holds, std::string_view rule) {
      if (!holds) fail(ErrorKind::argument, "argument {} of kernel \"{}\" {}", index + 1, kernel.name(), rule);
    };
    insist(formals[index] != detail::Parameter::list || index >= fixed, "is an Args, which must come last");
    if (const auto* tensor = std::get_if<TensorInfo>(&arguments[index])) {
      insist(formals[index] != detail::Parameter::scalar || tensor->shape.empty(), "is a Scalar, so it has no extents");
      insist(tensor->shape.size() <= max_rank && tensor->layout == TensorLayout::row_major,
             "must be row-major, with 8 axes at most");
    } else {
      insist(formals[index] == detail::Parameter::in, "cannot be a constant: only an In can");
      insist(detail::Internals::state(std::get<Buffer>(arguments[index])) != nullptr,
             "is a Buffer that was moved from");
    }
  }
  return formals;
}

}  // namespace

void detail::check_library_name(const std::string& name) { aot::check_library_name(name); }

void compile_library(const std::string& model_path, const LibraryOptions& options, const ModelOptions& model) {
  if (!model.device.empty() && model.device != "cpu")
    fail(ErrorKind::argument, "a library runs on a cpu, so the device cannot be \"{}\"", model.device);
  if (model.tune) fail(ErrorKind::argument, "a library's schedules cannot be tuned");
  if (model.dtype != f32 && !is_half(model.dtype))
    fail(ErrorKind::argument, "a model's dtype must be f32, f16 or bf16, got {}", model.dtype);
  Destination destination(options, options.threads != 0 ? options.threads : model.threads);
  destination.write(program_of(model_path, options, model, destination));
}

void compile_library(const Kernel& kernel, const std::vector<std::variant<TensorInfo, Buffer>>& arguments,
                     const LibraryOptions& options) {
  Destination destination(options, options.threads);
  const std::vector<detail::Parameter> formals = formals_for(kernel, arguments);
  std::vector<TensorInfo> tensors;
  for (const auto& argument : arguments)
    if (const auto* tensor = std::get_if<TensorInfo>(&argument)) tensors.push_back(*tensor);
  const aot::GivenExtents given = aot::apply_shapes(tensors, options);

  Interface& interface = destination.interface;
  graph::Call call{&kernel};
  std::vector<graph::Tensor> held;
  graph::Chain chain;
  for (size_t index = 0; index < arguments.size(); ++index) {
    const auto* buffer = std::get_if<Buffer>(&arguments[index]);
    const size_t place = interface.parameters.size();
    const std::optional<graph::Tensor> tensor = buffer != nullptr
                                                    ? constant_operand(*buffer, destination.device(1))
                                                    : add_parameter(interface, tensors[place], formals[index]);
    if (!tensor) {
      call.operands.emplace_back(graph::Call::Passed{cpu::Standalone::first_parameter + place, tensors[place].dtype});
      continue;
    }
    call.operands.emplace_back(
        graph::Call::View{held.size(), tensor->layout, tensor->storage->kind == Storage::Kind::output});
    chain.storages.push_back(held.emplace_back(*tensor).storage.get());
  }
  interface.ranges = aot::ranges_of(interface, given);

  const auto narrowed = [&](const graph::Chain& /*chain*/, const graph::Box& box) {
    graph::Call own = call;
    for (graph::Call::Operand& operand : own.operands)
      if (auto* view = std::get_if<graph::Call::View>(&operand)) {
        for (graph::Dim& extent : view->layout.shape) extent = box.narrowed(extent);
        view->layout = graph::Layout::dense(view->layout.shape);
      }
    return std::vector{own};
  };
  // A kernel has no schedules to choose from, so it needs no size classes.
  destination.write(
      aot::assemble(interface, {}, {chain}, {graph::Box(interface.ranges)}, destination.backend(), narrowed));
}

}  // namespace tegula
