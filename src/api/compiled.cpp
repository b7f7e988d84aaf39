// tg::CompiledPartition: checks the caller's buffers, and hands them to the executor.

#include "api/compiled.hpp"

#include <algorithm>
#include <atomic>
#include <mutex>

#include "api/device.hpp"
#include "graph/executor.hpp"
#include "onnx/dynamic/model.hpp"
#include "onnx/logical.hpp"
#include "runtime/device_memory.hpp"
#include "runtime/host_memory.hpp"
#include "runtime/schedule.hpp"

namespace tegula {
namespace {

using graph::Port;

constexpr int64_t unbound = -1;
// What `explain` takes for an extent that it is not given.
constexpr int64_t typical_batch = 1;
constexpr int64_t typical_extent = 128;

std::vector<TensorInfo> describe(const std::vector<Port>& ports, const api::Layouts& stated) {
  std::vector<TensorInfo> infos;
  for (const Port& port : ports) {
    const auto found = stated.find(port.name);
    const bool is_stated = found != stated.end() && is_opaque(found->second);
    const TensorLayout layout = is_stated ? found->second : onnx::layout_of({port.order.begin(), port.order.end()});
    const graph::Dims shape =
        is_opaque(layout) ? onnx::permuted(port.shape, onnx::inverse(onnx::order_of(layout))) : port.shape;
    infos.push_back({port.name, port.dtype, {}, layout});
    for (const graph::Dim& extent : shape) infos.back().shape.push_back(onnx::extent_of(extent));
  }
  return infos;
}

std::string type_text(const Port& port) { return fmt::format("{}{}", port.dtype, graph::dims_text(port.shape)); }

[[noreturn]] void refuse_name(std::string_view role, const std::string& name, std::string_view problem,
                              const std::vector<Port>& ports) {
  std::string expected;
  for (const Port& port : ports)
    expected += fmt::format("{}'{}' {}", expected.empty() ? "" : ", ", port.name, type_text(port));
  fail(ErrorKind::argument, "the {} '{}' is {}; the {}s are: {}", role, name, problem, role,
       ports.empty() ? "none" : expected);
}

void refuse_unknown_names(std::string_view role, const auto& given, const std::vector<Port>& ports) {
  for (const auto& [name, value] : given)
    if (std::ranges::find(ports, name, &Port::name) == ports.end()) refuse_name(role, name, "unknown", ports);
}

// The buffers in the ports' order.
std::vector<Buffer> match(std::string_view role, const Tensors& given, const std::vector<Port>& ports,
                          bool checks_types = true) {
  std::vector<Buffer> buffers;
  buffers.reserve(ports.size());
  if (given.size() > ports.size()) refuse_unknown_names(role, given, ports);
  for (const Port& port : ports) {
    const auto found = given.find(port.name);
    if (found == given.end()) {
      refuse_unknown_names(role, given, ports);
      refuse_name(role, port.name, "missing", ports);
    }
    const Buffer& buffer = found->second;
    if (detail::Internals::state(buffer) == nullptr)
      refuse_name(role, port.name, "a Buffer that was moved from", ports);
    if (checks_types && buffer.dtype() != port.dtype)
      fail(ErrorKind::argument, "the {} '{}' must be {}, got {}{}", role, port.name, type_text(port), buffer.dtype(),
           shape_text(buffer.shape()));
    buffers.push_back(buffer);
  }
  return buffers;
}

// Learns the symbols of one input from its shape.
void bind_extents(const graph::Plan& plan, const Port& input, const Shape& shape, Shape& symbols) {
  const auto refuse = [&](const std::string& reason) {
    fail(ErrorKind::argument, "the input '{}' must be {}, got the shape {}{}", input.name, type_text(input),
         shape_text(shape), reason);
  };
  if (shape.size() != input.shape.size()) refuse("");
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const graph::Dim& extent = input.shape[axis];
    const std::optional<size_t> symbol = extent.symbol_index();
    if (!symbol) {
      if (extent != shape[axis]) refuse("");
    } else if (shape[axis] < 0 || shape[axis] > graph::Dim::symbol_limit) {
      refuse(", which is out of range");
    } else if (symbols[*symbol] == unbound) {
      symbols[*symbol] = shape[axis];
    } else if (symbols[*symbol] != shape[axis]) {
      const auto first =
          std::ranges::find_if(plan.inputs, [&](const Port& port) { return std::ranges::count(port.shape, extent); });
      refuse(fmt::format(", but {} is {} in the input '{}'", extent.text(), symbols[*symbol], first->name));
    }
  }
}

Shape symbols_of(const graph::Plan& plan, const std::vector<Buffer>& inputs) {
  Shape symbols(plan.symbols.size(), unbound);
  for (size_t index = 0; index < inputs.size(); ++index)
    bind_extents(plan, plan.inputs[index], inputs[index].shape(), symbols);
  return symbols;
}

// For a dynamic model, whose extents of one name may differ: a merged decoder's first step gets an empty cache.
void check_shapes(const graph::Plan& plan, const std::vector<Buffer>& inputs) {
  for (size_t index = 0; index < inputs.size(); ++index) {
    Shape symbols(plan.symbols.size(), unbound);
    bind_extents(plan, plan.inputs[index], inputs[index].shape(), symbols);
  }
}

// Those of the inputs that are left out stay unbound.
Shape symbols_of(const graph::Plan& plan, const std::map<std::string, Shape>& shapes) {
  refuse_unknown_names("input", shapes, plan.inputs);
  Shape symbols(plan.symbols.size(), unbound);
  for (const Port& input : plan.inputs)
    if (shapes.contains(input.name)) bind_extents(plan, input, shapes.at(input.name), symbols);
  return symbols;
}

std::unique_ptr<graph::Executor> make_executor(graph::Graph graph, const Device& device, const graph::Options& options,
                                               graph::ConstantPool* pool) {
  const Device folder = device.target().kind == DeviceKind::gpu ? api::host(device.threads()) : device;
  return std::make_unique<graph::Executor>(std::move(graph), device, api::interpreter(), folder, options, pool);
}

// Only a run tells what a dynamic model makes, so these are the file's word.
std::vector<TensorInfo> declared_outputs(const onnx::GraphSource& graph) {
  std::vector<TensorInfo> infos;
  for (const auto& [type, shape] : graph.declared_outputs) {
    infos.push_back({graph.outputs[infos.size()], type.value_or(f32), shape.value_or(std::vector{Extent("...")})});
    for (Extent& extent : infos.back().shape)
      if (extent.value < 0 && extent.name.empty()) extent.name += '?';
  }
  return infos;
}

Tensors named(const std::vector<TensorInfo>& infos, std::vector<Buffer> buffers) {
  Tensors tensors;
  for (size_t index = 0; index < buffers.size(); ++index) tensors.emplace(infos[index].name, std::move(buffers[index]));
  return tensors;
}

void check_shape(const std::string& name, const Buffer& output, const Shape& shape) {
  if (output.shape() != shape)
    fail(ErrorKind::argument, "for these inputs the output '{}' must have the shape {}, got {}", name,
         shape_text(shape), shape_text(output.shape()));
}

void check_writable(const std::string& name, const Buffer& output) {
  if (!runtime::state_of(output).writable)
    fail(ErrorKind::argument, "the output '{}' is read-only: it is packed, or wraps const memory", name);
}

// What a job keeps of its buffers.
std::vector<runtime::BufferState> ports_of(const std::vector<runtime::Use>& uses) {
  std::vector<runtime::BufferState> ports;
  ports.reserve(uses.size());
  for (const runtime::Use& use : uses) ports.push_back(moved_to(runtime::state_of(use.buffer), nullptr));
  return ports;
}

// The inputs and the outputs, where the job finds them.
auto buffers_at(const std::vector<runtime::BufferState>& ports, runtime::Addresses at, size_t inputs) {
  std::pair<std::vector<Buffer>, std::vector<Buffer>> buffers;
  for (size_t index = 0; index < ports.size(); ++index)
    (index < inputs ? buffers.first : buffers.second).push_back(make_buffer(moved_to(ports[index], at[index])));
  return buffers;
}

}  // namespace

struct api::Compiled {
  Compiled(onnx::Imported imported, const Device& chosen, const graph::Options& options, const Layouts& layouts)
      : device(chosen) {
    if (imported.source) {
      dynamic.emplace(imported, device, options.rewrite, [=](graph::Graph graph, graph::ConstantPool& pool) {
        return make_executor(std::move(graph), chosen, options, &pool);
      });
      outputs = declared_outputs(imported.source->graph);
      ports.symbols = imported.graph.symbols;
      for (const graph::NamedValue& input : imported.graph.inputs)
        ports.inputs.push_back({input.name, input.value->dtype, input.value->shape});
      for (const TensorInfo& output : outputs) ports.outputs.push_back({output.name, output.dtype, {}});
    } else {
      executor = make_executor(std::move(imported.graph), device, options, nullptr);
      outputs = describe(plan().outputs, layouts);
      if (plan().symbols.empty()) executor->prepare({});
    }
    inputs = describe(plan().inputs, layouts);
  }

  const graph::Plan& plan() const { return dynamic ? ports : executor->plan(); }

  Device device;
  std::unique_ptr<graph::Executor> executor;  // one of these two
  std::optional<onnx::DynamicModel> dynamic;
  graph::Plan ports;  // of a dynamic model, with no steps, and no shapes for the outputs
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;

  // A device keeps its copy of an allocation, so once a run has had the constants, the queue need not track them. Only
  // a timing model cares to.
  void note_constants(runtime::Addresses addresses) {
    std::call_once(has_noted, [&] {
      const auto is_allocation = [](const Buffer& constant) {
        return runtime::state_of(constant).residence != nullptr;
      };
      constant_addresses.assign(addresses.begin(), addresses.end());
      constants_stay =
          device.target().kind == DeviceKind::gpu && std::ranges::all_of(executor->sent_constants(), is_allocation);
    });
  }

  std::once_flag has_noted;
  std::atomic<bool> constants_stay = false;
  std::vector<std::byte*> constant_addresses;
};

namespace {

// The whole of a dynamic model's run is one job, whose thread reads what the segments ask for. `deliver` gets the
// results, and the caller's outputs, in the device's memory.
template <class Deliver>
Event enqueue_dynamic(Queue& queue, const std::shared_ptr<api::Compiled>& state, const Tensors& inputs,
                      const std::vector<Buffer>& outputs, const Deliver& deliver) {
  const std::vector<Buffer> given = match("input", inputs, state->plan().inputs);
  check_shapes(state->plan(), given);
  std::vector<runtime::Use> uses;
  for (const Buffer& input : given) uses.push_back({input, ir::Access::in});
  for (const Buffer& output : outputs) uses.push_back({output, ir::Access::out});
  auto run = [state, deliver, ports = ports_of(uses)](const runtime::Turn& turn, runtime::Addresses at) {
    const auto [read, written] = buffers_at(ports, at, state->inputs.size());
    std::vector<Buffer> results;
    runtime::Outcome outcome = state->dynamic->run(read, results, &turn);
    deliver(results, written);
    return outcome;
  };
  return runtime::enqueue(queue, {"model"}, uses, std::move(run));
}

}  // namespace

CompiledPartition api::compile(onnx::Imported imported, const Device& device, const graph::Options& options,
                               const Layouts& layouts) {
  return detail::Internals::make<CompiledPartition>(
      std::make_shared<Compiled>(std::move(imported), device, options, layouts));
}

const std::vector<TensorInfo>& CompiledPartition::inputs() const { return state_->inputs; }
const std::vector<TensorInfo>& CompiledPartition::outputs() const { return state_->outputs; }
const Device& CompiledPartition::device() const { return state_->device; }

Tensors CompiledPartition::execute(const Tensors& inputs) const {
  const runtime::Backend& backend = *detail::Internals::backend(device());
  std::vector<Buffer> results;
  // Only a queue brings data to a device's own memory.
  if (backend.memory() == nullptr) {
    const std::vector<Buffer> given = match("input", inputs, state_->plan().inputs);
    for (const Buffer& input : given) runtime::wait_to_read(input);
    if (state_->dynamic) {
      check_shapes(state_->plan(), given);
      state_->dynamic->run(given, results);
    } else {
      state_->executor->run(symbols_of(state_->plan(), given), given, results);
    }
    return named(outputs(), std::move(results));
  }
  Queue queue(device());
  if (state_->dynamic) {
    enqueue_dynamic(queue, state_, inputs, {}, [&](const std::vector<Buffer>& made, const auto& /*none*/) {
      for (const Buffer& result : made) results.push_back(graph::fetched(backend, result));
    }).wait();
    return named(outputs(), std::move(results));
  }
  Tensors made = make_outputs(inputs);
  execute(queue, inputs, made).wait();
  return made;
}

Event CompiledPartition::execute(Queue& queue, const Tensors& inputs, const Tensors& outputs) const {
  const graph::Plan& plan = state_->plan();
  if (queue.device().name() != device().name())
    fail(ErrorKind::argument, "the kernels were compiled for {}, but the queue runs on {}", device().name(),
         queue.device().name());
  const std::vector<Buffer> given = match("input", inputs, plan.inputs);
  const Shape symbols = state_->dynamic ? Shape() : symbols_of(plan, given);
  const std::vector<Buffer> results = match("output", outputs, plan.outputs, !state_->dynamic);
  for (size_t index = 0; index < results.size(); ++index) check_writable(plan.outputs[index].name, results[index]);
  if (state_->dynamic)
    return enqueue_dynamic(queue, state_, inputs, results, [state = state_](const auto& made, const auto& written) {
      for (size_t index = 0; index < made.size(); ++index) {
        const std::string& name = state->outputs[index].name;
        check_shape(name, written[index], made[index].shape());
        if (written[index].dtype() != made[index].dtype())
          fail(ErrorKind::argument, "the output '{}' must be {}, got {}", name, made[index].dtype(),
               written[index].dtype());
      }
      for (size_t index = 0; index < made.size(); ++index)
        if (made[index].size() > 0)
          copy_on(*detail::Internals::backend(state->device), runtime::state_of(written[index]),
                  runtime::state_of(made[index]));
    });
  const std::vector<Shape> shapes = state_->executor->prepare(symbols);

  std::vector<runtime::Use> uses;
  uses.reserve(given.size() + results.size() + state_->executor->sent_constants().size());
  for (const Buffer& input : given) uses.push_back({input, ir::Access::in});
  for (size_t index = 0; index < results.size(); ++index) {
    check_shape(plan.outputs[index].name, results[index], shapes[index]);
    uses.push_back({results[index], ir::Access::out});
  }
  std::vector<runtime::BufferState> ports = ports_of(uses);
  const bool constants_stay = state_->constants_stay;
  if (!constants_stay)
    for (const Buffer& constant : state_->executor->sent_constants()) uses.push_back({constant, ir::Access::in});
  auto run = [state = state_, constants_stay, symbols, ports = std::move(ports)](const runtime::Turn& turn,
                                                                                 runtime::Addresses at) {
    auto [read, written] = buffers_at(ports, at, state->inputs.size());
    const runtime::Addresses constants = constants_stay ? state->constant_addresses : at.subspan(ports.size());
    state->note_constants(constants);
    return state->executor->run(symbols, read, written, &turn, constants);
  };
  return runtime::enqueue(queue, {"model"}, uses, std::move(run));
}

std::map<std::string, Shape> CompiledPartition::output_shapes(const std::map<std::string, Shape>& inputs) const {
  const graph::Plan& plan = state_->plan();
  const Shape symbols = symbols_of(plan, inputs);
  for (const Port& input : plan.inputs)
    if (!inputs.contains(input.name)) refuse_name("input", input.name, "missing", plan.inputs);
  state_->executor->check_guards(symbols);
  std::map<std::string, Shape> shapes;
  for (const Port& output : plan.outputs) shapes.emplace(output.name, graph::evaluate(output.shape, symbols));
  return shapes;
}

Tensors CompiledPartition::make_outputs(const Tensors& inputs) const {
  if (state_->dynamic) {
    Tensors outputs = execute(inputs);
    for (auto& [name, output] : outputs) output = Buffer(output.shape(), output.dtype());
    return outputs;
  }
  const graph::Plan& plan = state_->plan();
  const Shape symbols = symbols_of(plan, match("input", inputs, plan.inputs));
  state_->executor->check_guards(symbols);
  runtime::require_memory(output_bytes(plan, symbols), "the result");
  Tensors outputs;
  for (const Port& output : plan.outputs)
    outputs.emplace(output.name, Buffer(graph::evaluate(output.shape, symbols), output.dtype));
  return outputs;
}

std::vector<KernelInfo> CompiledPartition::explain(const std::map<std::string, Shape>& shapes) const {
  const graph::Plan& plan = state_->plan();
  Shape symbols = symbols_of(plan, shapes);
  for (const Port& input : plan.inputs)
    for (size_t axis = 0; axis < input.shape.size(); ++axis)
      if (const auto symbol = input.shape[axis].symbol_index(); symbol && symbols[*symbol] == unbound)
        symbols[*symbol] = axis == 0 && input.shape.size() > 1 ? typical_batch : typical_extent;

  std::vector<KernelInfo> kernels;
  for (const graph::Explained& kernel :
       state_->dynamic ? state_->dynamic->explain(symbols) : state_->executor->explain(symbols)) {
    kernels.push_back({kernel.name, kernel.nodes, kernel.schedule, kernel.declined, kernel.predicted_ms});
    for (const graph::Trial& trial : kernel.trials)
      kernels.back().trials.push_back({trial.schedule, trial.predicted_ms, trial.measured_ms});
  }
  return kernels;
}

}  // namespace tegula
