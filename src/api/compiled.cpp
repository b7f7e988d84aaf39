// tg::CompiledPartition: checks the caller's buffers, and hands them to the executor.

#include "api/compiled.hpp"

#include <algorithm>
#include <atomic>
#include <mutex>

#include "api/device.hpp"
#include "graph/executor.hpp"
#include "onnx/logical.hpp"
#include "runtime/buffer.hpp"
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
std::vector<Buffer> match(std::string_view role, const Tensors& given, const std::vector<Port>& ports) {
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
    if (buffer.dtype() != port.dtype)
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

// Those of the inputs that are left out stay unbound.
Shape symbols_of(const graph::Plan& plan, const std::map<std::string, Shape>& shapes) {
  refuse_unknown_names("input", shapes, plan.inputs);
  Shape symbols(plan.symbols.size(), unbound);
  for (const Port& input : plan.inputs)
    if (shapes.contains(input.name)) bind_extents(plan, input, shapes.at(input.name), symbols);
  return symbols;
}

}  // namespace

struct api::Compiled {
  Compiled(graph::Graph graph, const Device& device, const graph::Options& options, const Layouts& layouts)
      : executor(std::move(graph), device, interpreter(),
                 device.target().kind == DeviceKind::gpu ? host(device.threads()) : device, options),
        inputs(describe(executor.plan().inputs, layouts)),
        outputs(describe(executor.plan().outputs, layouts)) {
    if (executor.plan().symbols.empty()) executor.prepare({});
  }

  graph::Executor executor;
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
      constants_stay = executor.device().target().kind == DeviceKind::gpu &&
                       std::ranges::all_of(executor.sent_constants(), is_allocation);
    });
  }

  std::once_flag has_noted;
  std::atomic<bool> constants_stay = false;
  std::vector<std::byte*> constant_addresses;
};

CompiledPartition api::compile(graph::Graph graph, const Device& device, const graph::Options& options,
                               const Layouts& layouts) {
  return detail::Internals::make<CompiledPartition>(
      std::make_shared<Compiled>(std::move(graph), device, options, layouts));
}

const std::vector<TensorInfo>& CompiledPartition::inputs() const { return state_->inputs; }
const std::vector<TensorInfo>& CompiledPartition::outputs() const { return state_->outputs; }
const Device& CompiledPartition::device() const { return state_->executor.device(); }

Tensors CompiledPartition::execute(const Tensors& inputs) const {
  // Only a queue brings data to a device's own memory.
  if (detail::Internals::backend(device())->memory() != nullptr) {
    Tensors outputs = make_outputs(inputs);
    Queue queue(device());
    execute(queue, inputs, outputs).wait();
    return outputs;
  }
  const graph::Plan& plan = state_->executor.plan();
  const std::vector<Buffer> given = match("input", inputs, plan.inputs);
  const Shape symbols = symbols_of(plan, given);
  for (const Buffer& input : given) runtime::wait_to_read(input);
  std::vector<Buffer> results;
  state_->executor.run(symbols, given, results);
  Tensors outputs;
  for (size_t index = 0; index < results.size(); ++index)
    outputs.emplace(plan.outputs[index].name, std::move(results[index]));
  return outputs;
}

Event CompiledPartition::execute(Queue& queue, const Tensors& inputs, const Tensors& outputs) const {
  const graph::Plan& plan = state_->executor.plan();
  if (queue.device().name() != device().name())
    fail(ErrorKind::argument, "the kernels were compiled for {}, but the queue runs on {}", device().name(),
         queue.device().name());
  const std::vector<Buffer> given = match("input", inputs, plan.inputs);
  const Shape symbols = symbols_of(plan, given);
  const std::vector<Buffer> results = match("output", outputs, plan.outputs);
  const std::vector<Shape> shapes = state_->executor.prepare(symbols);

  std::vector<runtime::Use> uses;
  uses.reserve(given.size() + results.size() + state_->executor.sent_constants().size());
  for (const Buffer& input : given) uses.push_back({input, ir::Access::in});
  for (size_t index = 0; index < results.size(); ++index) {
    const std::string& name = plan.outputs[index].name;
    if (results[index].shape() != shapes[index])
      fail(ErrorKind::argument, "for these inputs the output '{}' must have the shape {}, got {}", name,
           shape_text(shapes[index]), shape_text(results[index].shape()));
    const runtime::BufferState& buffer = runtime::state_of(results[index]);
    if (!buffer.writable)
      fail(ErrorKind::argument, "the output '{}' is read-only: it is packed, or wraps const memory", name);
    uses.push_back({results[index], ir::Access::out});
  }
  std::vector<runtime::BufferState> ports;
  ports.reserve(uses.size());
  for (const runtime::Use& use : uses) ports.push_back(moved_to(runtime::state_of(use.buffer), nullptr));
  const bool constants_stay = state_->constants_stay;
  if (!constants_stay)
    for (const Buffer& constant : state_->executor.sent_constants()) uses.push_back({constant, ir::Access::in});
  auto run = [state = state_, constants_stay, symbols, ports = std::move(ports)](const runtime::Turn& turn,
                                                                                 runtime::Addresses at) {
    std::vector<Buffer> read, written;
    for (size_t index = 0; index < ports.size(); ++index)
      (index < state->inputs.size() ? read : written).push_back(make_buffer(moved_to(ports[index], at[index])));
    const runtime::Addresses constants = constants_stay ? state->constant_addresses : at.subspan(ports.size());
    state->note_constants(constants);
    return state->executor.run(symbols, read, written, &turn, constants);
  };
  return runtime::enqueue(queue, {"model"}, uses, std::move(run));
}

std::map<std::string, Shape> CompiledPartition::output_shapes(const std::map<std::string, Shape>& inputs) const {
  const graph::Plan& plan = state_->executor.plan();
  const Shape symbols = symbols_of(plan, inputs);
  for (const Port& input : plan.inputs)
    if (!inputs.contains(input.name)) refuse_name("input", input.name, "missing", plan.inputs);
  state_->executor.check_guards(symbols);
  std::map<std::string, Shape> shapes;
  for (const Port& output : plan.outputs) shapes.emplace(output.name, graph::evaluate(output.shape, symbols));
  return shapes;
}

Tensors CompiledPartition::make_outputs(const Tensors& inputs) const {
  const graph::Plan& plan = state_->executor.plan();
  const Shape symbols = symbols_of(plan, match("input", inputs, plan.inputs));
  state_->executor.check_guards(symbols);
  Tensors outputs;
  for (const Port& output : plan.outputs)
    outputs.emplace(output.name, Buffer(graph::evaluate(output.shape, symbols), output.dtype));
  return outputs;
}

std::vector<KernelInfo> CompiledPartition::explain(const std::map<std::string, Shape>& shapes) const {
  const graph::Plan& plan = state_->executor.plan();
  Shape symbols = symbols_of(plan, shapes);
  for (const Port& input : plan.inputs)
    for (size_t axis = 0; axis < input.shape.size(); ++axis)
      if (const auto symbol = input.shape[axis].symbol_index(); symbol && symbols[*symbol] == unbound)
        symbols[*symbol] = axis == 0 && input.shape.size() > 1 ? typical_batch : typical_extent;
  state_->executor.check_guards(symbols);

  std::vector<KernelInfo> kernels;
  for (const graph::Explained& kernel : state_->executor.explain(symbols)) {
    kernels.push_back({kernel.name, kernel.nodes, kernel.schedule, kernel.declined, kernel.predicted_ms});
    for (const graph::Trial& trial : kernel.trials)
      kernels.back().trials.push_back({trial.schedule, trial.predicted_ms, trial.measured_ms});
  }
  return kernels;
}

}  // namespace tegula
