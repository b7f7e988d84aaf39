#include "exec/executor.hpp"

#include <algorithm>
#include <bit>
#include <list>
#include <map>

#include "exec/append_test.hpp"
#include "exec/states.hpp"
#include "planner/planner.hpp"
#include "runtime/background.hpp"
#include "runtime/memory/device_memory.hpp"
#include "runtime/memory/host_memory.hpp"
#include "runtime/memory/mappings.hpp"

namespace tegula::graph {
namespace {

// How many a workspace remembers. Making one again compiles nothing.
constexpr size_t binding_limit = 64;
// General variants have no loop nests, and so store more. A run that would need more than this for them is long, and
// does better to wait for the compiler.
constexpr int64_t largest_provisional_arena = int64_t{256} << 20;

// In memory of its own, with the same strides and alignment, which the plan's layouts rely on.
Buffer copy_of(const Buffer& constant) {
  const runtime::BufferState& given = runtime::state_of(constant);
  const ByteRange range = runtime::addresses_of(given);
  if (range.size() == 0) return runtime::allocate(given.shape, given.dtype);
  const auto skipped = static_cast<int64_t>(range.begin % runtime::buffer_alignment);
  const auto* lowest = std::bit_cast<const std::byte*>(range.begin);
  runtime::BufferState copy = runtime::state_of(runtime::allocate({skipped + range.size()}, u8));
  std::copy_n(lowest, range.size(), copy.data + skipped);
  copy.data += skipped + (given.data - lowest);
  std::tie(copy.dtype, copy.shape, copy.strides, copy.panel) =
      std::tie(given.dtype, given.shape, given.strides, given.panel);
  return runtime::make_buffer(std::move(copy));
}

// New memory that lies as the port says.
Buffer allocate_for(const runtime::Backend& backend, const Port& port, Symbols symbols) {
  const Shape shape = evaluate(port.shape, symbols);
  if (port.strides.empty() || element_count(shape) == 0) return allocate_on(backend, shape, port.dtype);
  const int64_t span = Layout::strided(port.shape, port.strides).span().second.evaluate(symbols);
  runtime::BufferState state = runtime::state_of(allocate_on(backend, {span}, port.dtype));
  std::tie(state.shape, state.strides) = std::pair(shape, evaluate(port.strides, symbols));
  return runtime::make_buffer(std::move(state));
}

Plan plan_of(Graph graph, KernelLibrary& kernels, const Options& options, ConstantPool* pool) {
  Plan plan = make_plan(std::move(graph), kernels, options, pool);
  // For each constant, whether runs only look up a few of its rows, as in a table of embeddings.
  std::map<Storage*, bool> constants;
  for (const Step& step : plan.steps)
    for (const Tensor& tensor : step.arguments)
      if (tensor.storage->data)
        constants.try_emplace(tensor.storage.get(), true).first->second &=
            step.fused.traits().reads_sparsely && &tensor == step.arguments.data();
  for (const auto& [storage, is_table] : constants) {
    Buffer& data = storage->data.value();
    // Only such a table stays in its file, where the rows that are never used take no memory.
    const bool leaves_file = runtime::is_in_file(data) && !is_table;
    if (leaves_file || (pool != nullptr && options.copy_constants && !storage->is_packed)) data = copy_of(data);
    if (pool != nullptr) data = pool->shared(data);
    if (runtime::is_in_file(data)) runtime::release_pages(data);
  }
  return plan;
}

}  // namespace

// All that one run needs for itself.
struct Executor::Workspace {
  std::list<Binding> bindings;  // the latest first
  Buffer arena = runtime::allocate({0}, u8);
  std::vector<Word> addresses;  // by place
};

Executor::Executor(Graph graph, const Device& device, const Device& interpreter, const Device& folder,
                   const Options& options, ConstantPool* pool)
    : append_test_(make_append_test(graph, device, interpreter, options)),
      kernels_(device, interpreter, folder),
      plan_(plan_of(std::move(graph), kernels_, options, pool)),
      variants_(plan_, kernels_, options),
      guard_formulas_(1, plan_.symbols.size()),
      activations_(plan_) {
  for (const Guard& guard : plan_.guards) guards_.push_back(guard_formulas_.of(guard.holds));
  if (backend().memory() == nullptr) return;
  const size_t first_place = plan_.inputs.size() + plan_.outputs.size();
  for (const Step& step : plan_.steps)
    for (const Tensor& tensor : step.arguments)
      if (tensor.storage->data &&
          constant_places_.emplace(tensor.storage.get(), first_place + constants_.size()).second)
        constants_.push_back(*tensor.storage->data);
}

Executor::~Executor() = default;

const runtime::Backend& Executor::backend() const { return *detail::Internals::backend(device()); }

std::optional<size_t> Executor::place_of(const Storage& storage) const {
  if (storage.kind == Storage::Kind::input) return storage.index;
  if (storage.kind == Storage::Kind::output) return plan_.inputs.size() + storage.index;
  const auto found = constant_places_.find(&storage);
  return found != constant_places_.end() ? std::optional(found->second) : std::nullopt;
}

void Executor::Return::operator()(Workspace* workspace) const {
  const std::lock_guard lock(owner->mutex_);
  owner->idle_.emplace_back(workspace);
}

Executor::Lease Executor::lease() {
  const std::lock_guard lock(mutex_);
  if (idle_.empty()) idle_.push_back(std::make_unique<Workspace>());
  Lease workspace(idle_.back().release(), {this});
  idle_.pop_back();
  return workspace;
}

void Executor::refuse(const Guard& guard, Symbols symbols) const {
  // A decoder has dozens of inputs with the same extents, so each symbol is shown in just the first that has it.
  Dims unshown = guard.holds.symbols();
  std::string given;
  for (const Port& input : plan_.inputs)
    if (std::erase_if(unshown, [&](const Dim& symbol) { return std::ranges::count(input.shape, symbol) > 0; }) > 0)
      given += fmt::format("{}'{}' is {} = {}", given.empty() ? "" : ", and ", input.name, dims_text(input.shape),
                           shape_text(evaluate(input.shape, symbols)));
  // A segment also has symbols for numbers that the host has read.
  for (const Dim& symbol : unshown)
    given += fmt::format("{}{} is {}", given.empty() ? "" : ", and ", symbol.text(), symbol.evaluate(symbols));
  fail(ErrorKind::argument, "the inputs' shapes do not suit the model: {}; here {}", guard.message, given);
}

void Executor::check_guards(Symbols symbols) const {
  if (guards_.empty()) return;
  std::vector<int64_t> values(guard_formulas_.value_count());
  std::ranges::copy(symbols.first(plan_.symbols.size()), values.begin() + 1);
  runtime::evaluate(guard_formulas_.list(), values);
  for (size_t index = 0; index < guards_.size(); ++index)
    if (guards_[index].in(values) == 0) refuse(plan_.guards[index], symbols);
}

std::vector<Explained> Executor::explain(const Shape& symbols) {
  check_guards(symbols);
  return graph::explain(plan_, variants_, plan_.completed(symbols));
}

void Executor::add_binding(Workspace& workspace, const Shape& symbols, bool may_stand_in) {
  const Places places{plan_.inputs.size() + plan_.outputs.size() + constants_.size(),
                      [this](const Storage& storage) { return place_of(storage); }};
  workspace.bindings.emplace_front(plan_, variants_.chains(), variants_.select(symbols, may_stand_in), symbols, places,
                                   backend());
  if (workspace.bindings.size() > binding_limit) workspace.bindings.pop_back();
}

Binding& Executor::bound(Workspace& workspace, const Shape& symbols) {
  std::list<Binding>& bindings = workspace.bindings;
  const auto found = std::ranges::find_if(bindings, [&](const Binding& binding) { return binding.suits(symbols); });
  const std::optional<int64_t> since = found != bindings.end() ? found->selection().provisional_since : std::nullopt;
  if (found != bindings.end() && (!since || since == variants_.generation())) {
    bindings.splice(bindings.begin(), bindings, found);
    if (since) runtime::background::resume();
  } else {
    if (found != bindings.end()) bindings.erase(found);
    if (backend().memory() == nullptr) activations_.check(symbols, workspace.arena.size());
    add_binding(workspace, symbols, true);
  }
  bindings.front().set_extents(symbols);
  if (bindings.front().selection().provisional_since && bindings.front().arena_bytes() > largest_provisional_arena) {
    bindings.pop_front();
    add_binding(workspace, symbols, false);
    bindings.front().set_extents(symbols);
  }
  return bindings.front();
}

std::vector<Shape> Executor::prepare(const Shape& symbols) {
  check_guards(symbols);
  bound(*lease(), plan_.completed(symbols));
  std::vector<Shape> shapes;
  for (const Port& output : plan_.outputs) shapes.push_back(evaluate(output.shape, symbols));
  return shapes;
}

// An arena that has had to grow gets room to spare, as a decoder needs a little more in each step. Pages that are never
// touched cost nothing.
void Executor::reserve_arena(Workspace& workspace, const Binding& binding, double new_bytes) const {
  const int64_t needed = binding.arena_bytes(), held = workspace.arena.size();
  if (held >= needed) return;
  workspace.arena = runtime::allocate({0}, u8);  // so that the two never exist at once
  if (backend().memory() == nullptr) {
    activations_.check(binding.symbols().value(), 0);
    runtime::require_memory(double(needed) + new_bytes, "the run");
  }
  workspace.arena = allocate_on(backend(), {std::max(needed, held + held / 4)}, u8);
}

void Executor::prepare_ranges(const Ranges& ranges) {
  variants_.prepare(ranges);
  if (append_test_) append_test_->prepare_ranges(ranges);
}

// Only on the host does the executor make caches that grow.
std::unique_ptr<Executor> Executor::make_append_test(const Graph& graph, const Device& device,
                                                     const Device& interpreter, const Options& options) {
  std::optional<AppendTest> test =
      detail::Internals::backend(device)->memory() == nullptr ? append_test_of(graph) : std::nullopt;
  if (!test) return nullptr;
  append_test_inputs_ = std::move(test->inputs);
  return std::make_unique<Executor>(std::move(test->graph), device, interpreter, device, options);
}

bool Executor::only_appends(const Shape& symbols, std::span<const Buffer> inputs) {
  if (!append_test_) return true;
  std::vector<Buffer> read, answers;
  for (const size_t place : append_test_inputs_) read.push_back(inputs[place]);
  append_test_->run({symbols.begin(), symbols.begin() + std::ssize(plan_.symbols)}, read, answers);
  return std::ranges::all_of(answers,
                             [](const Buffer& answer) { return *runtime::state_of(answer).data != std::byte{0}; });
}

std::vector<Buffer> Executor::make_outputs(const Shape& symbols, std::span<const Buffer> inputs) {
  if (backend().memory() == nullptr) return new_outputs(plan_, symbols, inputs, only_appends(symbols, inputs));
  std::vector<Buffer> outputs;
  for (const Port& output : plan_.outputs)
    outputs.push_back(allocate_on(backend(), evaluate(output.shape, symbols), output.dtype));
  return outputs;
}

runtime::Outcome Executor::run(const Shape& given_symbols, std::span<const Buffer> inputs, std::vector<Buffer>& outputs,
                               const runtime::Turn* turn, std::span<std::byte* const> constants) {
  check_guards(given_symbols);
  Shape symbols = plan_.completed(given_symbols);
  const bool outputs_are_new = outputs.empty();
  const double new_bytes = outputs_are_new ? output_bytes(plan_, symbols) : 0;
  // A device with memory of its own refuses what it cannot give.
  if (backend().memory() == nullptr) runtime::require_memory(new_bytes, "the result");
  if (outputs_are_new) outputs = make_outputs(symbols, inputs);
  const UsedAsItIs used = settle_states(plan_, symbols, inputs, outputs, outputs_are_new);
  const Lease workspace = lease();
  Binding& binding = bound(*workspace, symbols);
  runtime::DeviceMemory* const memory = backend().memory();
  std::byte* const lent =
      memory != nullptr && binding.arena_bytes() > 0 ? memory->lend_arena(binding.arena_bytes()) : nullptr;
  if (lent == nullptr) reserve_arena(*workspace, binding, new_bytes);
  if (memory != nullptr && binding.filled()) memory->keep_for_replays(*binding.filled());

  std::vector<std::pair<const Buffer*, Buffer>> doubles;
  std::vector<Word>& addresses = workspace->addresses;
  addresses.clear();
  const auto use = [&](const Buffer& buffer, const Port& port, bool as_it_is) {
    if (!as_it_is) doubles.emplace_back(&buffer, allocate_for(backend(), port, symbols));
    addresses.push_back(runtime::address_of(as_it_is ? buffer : doubles.back().second));
  };
  for (size_t index = 0; index < inputs.size(); ++index) use(inputs[index], plan_.inputs[index], used.inputs[index]);
  for (const auto& [input, copy] : doubles) copy_on(backend(), runtime::state_of(copy), runtime::state_of(*input));
  const size_t input_doubles = doubles.size();
  for (size_t index = 0; index < outputs.size(); ++index)
    use(outputs[index], plan_.outputs[index], used.outputs[index]);
  for (std::byte* const constant : constants) addresses.push_back(std::bit_cast<Word>(constant));

  Launcher launcher(backend(), device().threads(), turn);
  binding.run(lent != nullptr ? std::bit_cast<Word>(lent) : runtime::address_of(workspace->arena), addresses, launcher);
  for (const auto& [output, copy] : std::span(doubles).subspan(input_doubles))
    copy_on(backend(), runtime::state_of(*output), runtime::state_of(copy));
  return launcher.outcome();
}

}  // namespace tegula::graph
