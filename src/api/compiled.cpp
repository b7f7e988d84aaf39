// tg::CompiledPartition: hands the caller's buffers to the executor.

#include "api/compiled.hpp"

#include <algorithm>
#include <atomic>
#include <mutex>

#include "api/device.hpp"
#include "api/ports.hpp"
#include "backends/gpu/gpu.hpp"
#include "exec/executor.hpp"
#include "exec/program/program_executor.hpp"
#include "graph/ir/guessed_extents.hpp"
#include "graph/ops/extents.hpp"
#include "graph/ops/opaque_layouts.hpp"
#include "runtime/memory/device_memory.hpp"
#include "runtime/memory/host_memory.hpp"
#include "runtime/profile.hpp"
#include "runtime/queue/interrupt.hpp"
#include "runtime/queue/schedule.hpp"

namespace tegula {
namespace {

using namespace api;
using graph::Port;

// What `explain` first guesses for an extent that it is not given.
constexpr int64_t typical_batch = 1;
constexpr int64_t typical_extent = 128;

std::vector<TensorInfo> describe(const std::vector<Port>& ports, const api::Layouts& stated) {
  std::vector<TensorInfo> infos;
  for (const Port& port : ports) {
    const auto found = stated.find(port.name);
    const bool is_stated = found != stated.end() && is_opaque(found->second);
    const TensorLayout layout = is_stated ? found->second : graph::opaque_layout(port.order);
    const graph::Dims shape =
        is_opaque(layout) ? graph::permuted(port.shape, graph::inverse(graph::order_of(layout))) : port.shape;
    infos.push_back({port.name, port.dtype, {}, layout});
    for (const graph::Dim& extent : shape) infos.back().shape.push_back(graph::extent_of(extent));
  }
  return infos;
}

std::unique_ptr<graph::Executor> make_executor(graph::Graph graph, const Device& device, const graph::Options& options,
                                               graph::ConstantPool* pool) {
  const Device folder = device.target().kind == DeviceKind::gpu ? api::host(device.threads()) : device;
  return std::make_unique<graph::Executor>(std::move(graph), device, api::interpreter(), folder, options, pool);
}

// Never destroyed, since another thread may be compiling when the process ends.
graph::ConstantPool& pool_of_copies() {
  static auto* const pool = new graph::ConstantPool;
  return *pool;
}

Tensors named(const std::vector<TensorInfo>& infos, std::vector<Buffer> buffers) {
  Tensors tensors;
  for (size_t index = 0; index < buffers.size(); ++index) tensors.emplace(infos[index].name, std::move(buffers[index]));
  return tensors;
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
  Compiled(graph::Graph graph, const Device& chosen, const graph::Options& options, const Layouts& layouts)
      : device(chosen),
        executor(
            make_executor(std::move(graph), device, options, options.copy_constants ? &pool_of_copies() : nullptr)),
        inputs(describe(plan().inputs, layouts)),
        outputs(describe(plan().outputs, layouts)) {
    if (plan().symbols.empty()) executor->prepare({});
  }

  Compiled(graph::host::Program program, graph::Graph graph, const Device& chosen, const graph::Options& options)
      : device(chosen), outputs(program.outputs) {
    ports.symbols = graph.symbols;
    for (const graph::NamedValue& input : graph.inputs)
      ports.inputs.push_back({input.name, input.value->dtype, input.value->shape});
    for (const TensorInfo& output : outputs) ports.outputs.push_back({output.name, output.dtype, {}});
    inputs = describe(ports.inputs, {});
    graph = {};  // it holds the file's weights, which would otherwise stay beside the packed ones
    const auto plan_segment = [chosen, options](graph::Graph segment, graph::ConstantPool& pool) {
      return make_executor(std::move(segment), chosen, options, &pool);
    };
    dynamic = std::make_unique<graph::host::ProgramExecutor>(std::move(program), device, plan_segment);
  }

  const graph::Plan& plan() const { return dynamic ? ports : executor->plan(); }

  Device device;
  std::unique_ptr<graph::Executor> executor;  // one of these two
  std::unique_ptr<graph::host::ProgramExecutor> dynamic;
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

  // For runs outside any queue. They share the queues' copies, if those stay.
  runtime::Addresses constants_on_device() {
    std::call_once(has_sent, [&] {
      std::vector<runtime::Use> uses;
      for (const Buffer& constant : executor->sent_constants()) uses.push_back({constant, ir::Access::in});
      Queue queue(device);
      runtime::enqueue(queue, {"constants"}, uses, [&](const runtime::Turn& /*turn*/, runtime::Addresses at) {
        note_constants(at);
        return runtime::Outcome();
      }).wait();
      if (constants_stay) return;
      graph::ConstantPool pool;
      for (size_t index = 0; index < uses.size(); ++index)
        constant_addresses[index] =
            own_copies.emplace_back(pool.sent(uses[index].buffer, *detail::Internals::backend(device))).get();
    });
    return constant_addresses;
  }

  std::once_flag has_noted, has_sent;
  std::vector<std::shared_ptr<std::byte>> own_copies;
  std::atomic<bool> constants_stay = false;
  std::vector<std::byte*> constant_addresses;
};

namespace {

void check_inputs(std::span<const Buffer> inputs, const graph::Plan& plan) {
  if (inputs.size() != plan.inputs.size())
    fail(ErrorKind::argument, "expected {} inputs, got {}", plan.inputs.size(), inputs.size());
  for (size_t index = 0; index < inputs.size(); ++index) check_buffer("input", inputs[index], plan.inputs, index);
}

// Lets a job's loops be interrupted by the caller that waits for it, if there is one.
InterruptPoll polling(runtime::InterruptRelay* relay) {
  return InterruptPoll([relay] {
    if (relay != nullptr) relay->stop_if_interrupted();
  });
}

Event enqueue_plan(Queue& queue, const std::shared_ptr<api::Compiled>& state, const Shape& symbols,
                   const std::vector<Buffer>& given, const std::vector<Buffer>& results,
                   runtime::InterruptRelay* relay) {
  const std::vector<Shape> shapes = state->executor->prepare(symbols);

  std::vector<runtime::Use> uses;
  uses.reserve(given.size() + results.size() + state->executor->sent_constants().size());
  for (const Buffer& input : given) uses.push_back({input, ir::Access::in});
  for (size_t index = 0; index < results.size(); ++index) {
    check_shape(state->plan().outputs[index].name, results[index], shapes[index]);
    uses.push_back({results[index], ir::Access::out});
  }
  std::vector<runtime::BufferState> ports = ports_of(uses);
  const bool constants_stay = state->constants_stay;
  if (!constants_stay)
    for (const Buffer& constant : state->executor->sent_constants()) uses.push_back({constant, ir::Access::in});
  auto run = [state, relay, constants_stay, symbols, ports = std::move(ports)](const runtime::Turn& turn,
                                                                               runtime::Addresses at) {
    const InterruptPoll poll = polling(relay);
    auto [read, written] = buffers_at(ports, at, state->inputs.size());
    const runtime::Addresses constants = constants_stay ? state->constant_addresses : at.subspan(ports.size());
    state->note_constants(constants);
    runtime::Outcome outcome = state->executor->run(symbols, read, written, &turn, constants);
    if (relay != nullptr) relay->job_is_done();
    return outcome;
  };
  return runtime::enqueue(queue, {"model"}, uses, std::move(run));
}

// On a device with memory of its own, and waits. The buffers are in the plan's order.
void run_through_queue(const std::shared_ptr<api::Compiled>& state, const Shape& symbols,
                       const std::vector<Buffer>& given, const std::vector<Buffer>& results) {
  Queue queue(state->device);
  runtime::InterruptRelay relay;
  if (state->plan().regions.empty()) enqueue_plan(queue, state, symbols, given, results, nullptr);
  else relay.wait(enqueue_plan(queue, state, symbols, given, results, &relay));
  queue.wait();
}

// The whole of a dynamic model's run is one job, whose thread reads what the segments ask for. `deliver` gets the
// results, and the caller's outputs, in the device's memory. A caller that blocks passes a relay, and waits through it.
template <class Deliver>
Event enqueue_dynamic(Queue& queue, const std::shared_ptr<api::Compiled>& state, const Tensors& inputs,
                      const std::vector<Buffer>& outputs, runtime::InterruptRelay* relay, const Deliver& deliver) {
  const std::vector<Buffer> given = match("input", inputs, state->plan().inputs);
  check_shapes(state->plan(), given);
  std::vector<runtime::Use> uses;
  for (const Buffer& input : given) uses.push_back({input, ir::Access::in});
  for (const Buffer& output : outputs) uses.push_back({output, ir::Access::out});
  auto run = [state, relay, deliver, ports = ports_of(uses)](const runtime::Turn& turn, runtime::Addresses at) {
    const InterruptPoll poll = polling(relay);
    const auto [read, written] = buffers_at(ports, at, state->inputs.size());
    std::vector<Buffer> results;
    runtime::Outcome outcome = state->dynamic->run(read, results, &turn);
    deliver(results, written);
    if (relay != nullptr) relay->job_is_done();
    return outcome;
  };
  return runtime::enqueue(queue, {"model"}, uses, std::move(run));
}

}  // namespace

CompiledPartition api::compile(graph::Graph graph, const Device& device, const graph::Options& options,
                               const Layouts& layouts) {
  return detail::Internals::make<CompiledPartition>(
      std::make_shared<Compiled>(std::move(graph), device, options, layouts));
}

CompiledPartition api::compile(graph::host::Program program, graph::Graph inputs, const Device& device,
                               const graph::Options& options) {
  return detail::Internals::make<CompiledPartition>(
      std::make_shared<Compiled>(std::move(program), std::move(inputs), device, options));
}

const std::vector<TensorInfo>& CompiledPartition::inputs() const { return state_->inputs; }
const std::vector<TensorInfo>& CompiledPartition::outputs() const { return state_->outputs; }
const Device& CompiledPartition::device() const { return state_->device; }

Tensors CompiledPartition::execute(const Tensors& inputs) const {
  return named(outputs(), execute_in_order(match("input", inputs, state_->plan().inputs)));
}

std::vector<Buffer> CompiledPartition::execute_in_order(std::span<const Buffer> inputs) const {
  const runtime::profile::Call call("Model::run");
  const graph::Plan& plan = state_->plan();
  const runtime::Backend& backend = *detail::Internals::backend(device());
  check_inputs(inputs, plan);
  std::vector<Buffer> results;
  // Only a queue brings data to a device's own memory.
  if (backend.memory() == nullptr) {
    runtime::wait_to_use(inputs, {});
    if (state_->dynamic) {
      check_shapes(plan, inputs);
      state_->dynamic->run(inputs, results, nullptr);
    } else {
      state_->executor->run(symbols_of(plan, inputs), inputs, results);
    }
    return results;
  }
  const std::vector<Buffer> given(inputs.begin(), inputs.end());
  const Tensors by_name = named(state_->inputs, given);
  if (state_->dynamic) {
    Queue queue(device());
    const auto fetch = [&](const std::vector<Buffer>& made, const auto& /*none*/) {
      for (const Buffer& result : made) results.push_back(runtime::fetched(backend, result));
    };
    runtime::InterruptRelay relay;
    relay.wait(enqueue_dynamic(queue, state_, by_name, {}, &relay, fetch));
    return results;
  }
  results = match("output", make_outputs(by_name), plan.outputs);
  run_through_queue(state_, symbols_of(plan, given), given, results);
  return results;
}

void CompiledPartition::execute(std::span<const Buffer> inputs, const OutputSource& outputs,
                                std::optional<CudaStream> stream) const {
  const runtime::profile::Call call("Model::run");
  const graph::Plan& plan = state_->plan();
  const runtime::Backend& backend = *detail::Internals::backend(device());
  check_inputs(inputs, plan);
  std::vector<Buffer> results;
  results.reserve(plan.outputs.size());
  const auto ask = [&](DType type, const Shape& shape) {
    const size_t index = results.size();
    const Buffer& result = results.emplace_back(outputs(index, type, shape));
    check_buffer("output", result, plan.outputs, index, false);
    check_type(plan.outputs[index].name, result, type);
    check_shape(plan.outputs[index].name, result, shape);
    if (const std::string why = runtime::why_not_writable(runtime::state_of(result)); !why.empty())
      fail(ErrorKind::argument, "the output '{}' {}", plan.outputs[index].name, why);
  };
  std::optional<gpu::OnStream> scope;
  if (stream) scope.emplace(backend, *stream);

  if (state_->dynamic) {
    std::vector<Buffer> made;
    if (stream) {
      check_shapes(plan, inputs);
      state_->dynamic->run(inputs, made, nullptr);
    } else {
      made = execute_in_order(inputs);
    }
    for (const Buffer& each : made) ask(each.dtype(), each.shape());
    if (!stream) runtime::wait_to_use(made, results);
    for (size_t index = 0; index < made.size(); ++index) {
      const runtime::BufferState &to = runtime::state_of(results[index]), &from = runtime::state_of(made[index]);
      if (stream) copy_on(backend, to, from);
      else runtime::copy_elements(to, from, device().threads());
    }
    return;
  }

  const Shape symbols = symbols_of(plan, inputs, symbols_);
  state_->executor->check_guards(symbols);
  for (const Port& output : plan.outputs) ask(output.dtype, graph::evaluate(output.shape, symbols));
  if (stream) {
    state_->executor->run(symbols, inputs, results, nullptr, state_->constants_on_device());
  } else if (backend.memory() == nullptr) {
    runtime::wait_to_use(inputs, results);
    state_->executor->run(symbols, inputs, results);
  } else {
    run_through_queue(state_, symbols, {inputs.begin(), inputs.end()}, results);
  }
}

Event CompiledPartition::execute(Queue& queue, const Tensors& inputs, const Tensors& outputs) const {
  const runtime::profile::Call call("Model::run on a queue");
  const graph::Plan& plan = state_->plan();
  if (queue.device().name() != device().name())
    fail(ErrorKind::argument, "the kernels were compiled for {}, but the queue runs on {}", device().name(),
         queue.device().name());
  const std::vector<Buffer> given = match("input", inputs, plan.inputs);
  const Shape symbols = state_->dynamic ? Shape() : symbols_of(plan, given);
  const std::vector<Buffer> results = match("output", outputs, plan.outputs, !state_->dynamic);
  for (size_t index = 0; index < results.size(); ++index) check_writable(plan.outputs[index].name, results[index]);
  if (state_->dynamic) {
    const auto copy_to_outputs = [state = state_](const auto& made, const auto& written) {
      for (size_t index = 0; index < made.size(); ++index) {
        const std::string& name = state->outputs[index].name;
        check_shape(name, written[index], made[index].shape());
        check_type(name, written[index], made[index].dtype());
      }
      for (size_t index = 0; index < made.size(); ++index)
        if (made[index].size() > 0)
          copy_on(*detail::Internals::backend(state->device), runtime::state_of(written[index]),
                  runtime::state_of(made[index]));
    };
    return enqueue_dynamic(queue, state_, inputs, results, nullptr, copy_to_outputs);
  }
  return enqueue_plan(queue, state_, symbols, given, results, nullptr);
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

void CompiledPartition::prepare(const std::map<std::string, std::vector<ExtentRange>>& shapes) const {
  const runtime::profile::Call call("Model::prepare");
  const graph::Ranges ranges = ranges_of(state_->plan(), shapes);
  if (state_->dynamic) state_->dynamic->prepare(ranges);
  else state_->executor->prepare_ranges(ranges);
}

std::vector<KernelInfo> CompiledPartition::explain(const std::map<std::string, Shape>& shapes) const {
  const graph::Plan& plan = state_->plan();
  Shape symbols = symbols_of(plan, shapes, symbols_);
  std::vector<bool> is_guess;
  for (const int64_t value : symbols) is_guess.push_back(value == unbound);
  for (const Port& input : plan.inputs)
    for (size_t axis = 0; axis < input.shape.size(); ++axis)
      if (const auto symbol = input.shape[axis].symbol_index(); symbol && symbols[*symbol] == unbound)
        symbols[*symbol] = axis == 0 && input.shape.size() > 1 ? typical_batch : typical_extent;

  const std::vector<graph::Explained> explained =
      state_->dynamic ? state_->dynamic->explain(symbols, is_guess)
                      : state_->executor->explain(graph::fit_guesses(plan.guards, symbols, is_guess));
  std::vector<KernelInfo> kernels;
  for (const graph::Explained& kernel : explained) {
    kernels.push_back({kernel.name, kernel.nodes, kernel.schedule, kernel.declined, kernel.predicted_ms});
    for (const graph::Trial& trial : kernel.trials)
      kernels.back().trials.push_back({trial.schedule, trial.predicted_ms, trial.measured_ms});
  }
  return kernels;
}

}  // namespace tegula
