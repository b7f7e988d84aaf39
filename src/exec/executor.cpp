#include "exec/executor.hpp"

#include <algorithm>
#include <bit>
#include <list>
#include <set>

#include "exec/kv_cache.hpp"
#include "planner/planner.hpp"
#include "runtime/memory/device_memory.hpp"
#include "runtime/memory/host_memory.hpp"

namespace tegula::graph {
namespace {

// How many sets of extents a workspace remembers. Binding another compiles nothing that was compiled before.
constexpr size_t binding_limit = 32;

Word address_of(const Buffer& buffer) { return std::bit_cast<Word>(runtime::state_of(buffer).data); }

bool is_aligned(const Buffer& buffer) { return address_of(buffer) % runtime::buffer_alignment == 0; }
bool suits_kernels(const Buffer& buffer) { return runtime::is_dense(runtime::state_of(buffer)) && is_aligned(buffer); }

bool overlaps_another(const Buffer& buffer, std::span<const Buffer> others, const Buffer* allowed = nullptr) {
  const ByteRange range = runtime::addresses_of(runtime::state_of(buffer));
  return std::ranges::any_of(others, [&](const Buffer& other) {
    return &other != &buffer && &other != allowed && range.overlaps(runtime::addresses_of(runtime::state_of(other)));
  });
}

// For each output, whether it overlaps an input or another output. A training step has hundreds of both.
std::vector<bool> overlapping(std::span<const Buffer> outputs, std::span<const Buffer> inputs) {
  std::vector<std::pair<ByteRange, size_t>> ranges;
  for (const std::span<const Buffer> buffers : {outputs, inputs})
    for (const Buffer& buffer : buffers)
      ranges.emplace_back(runtime::addresses_of(runtime::state_of(buffer)), ranges.size());
  std::vector<bool> overlaps(ranges.size());
  std::erase_if(ranges, [](const auto& entry) { return entry.first.size() == 0; });
  std::ranges::sort(ranges, {}, [](const auto& entry) { return entry.first.begin; });
  std::uintptr_t reach = 0;
  for (size_t at = 0; at < ranges.size(); ++at) {
    const auto& [range, index] = ranges[at];
    overlaps[index] = range.begin < reach || (at + 1 < ranges.size() && ranges[at + 1].first.begin < range.end);
    reach = std::max(reach, range.end);
  }
  return overlaps;
}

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

Plan plan_of(Graph graph, KernelLibrary& kernels, const Options& options, ConstantPool* pool) {
  Plan plan = make_plan(std::move(graph), kernels, options, pool);
  if (pool == nullptr) return plan;
  std::set<Storage*> storages;
  for (const Step& step : plan.steps)
    for (const Tensor& tensor : step.arguments) storages.insert(tensor.storage.get());
  for (Storage* storage : storages)
    if (std::optional<Buffer>& data = storage->data)
      data = pool->shared(options.copy_constants && !storage->is_packed ? copy_of(*data) : *data);
  return plan;
}

}  // namespace

Buffer fetched(const runtime::Backend& backend, const Buffer& buffer) {
  Buffer dense = buffer;
  if (!runtime::is_dense(runtime::state_of(buffer))) {
    dense = allocate_on(backend, buffer.shape(), buffer.dtype());
    copy_on(backend, runtime::state_of(dense), runtime::state_of(buffer));
  }
  if (backend.memory() == nullptr) return dense;
  Buffer host = runtime::allocate(buffer.shape(), buffer.dtype());
  const runtime::DeviceMemory::Run run{runtime::state_of(dense).data, runtime::state_of(host).data,
                                       host.size() * bytes_of(host.dtype())};
  if (run.bytes > 0) backend.memory()->download({&run, 1});
  return host;
}

// The plan for one set of extents.
struct Executor::Prepared {
  struct Relocation {
    Word* word;
    size_t region;
    int64_t offset;
  };

  Shape symbols;
  int64_t arena_bytes = 0;
  std::vector<runtime::Launch> launches = {};
  std::vector<Relocation> relocations = {};
  std::map<const Storage*, Buffer> owned = {};  // the tensors that hold extents
};

// All that one run needs for itself.
struct Executor::Workspace {
  std::list<Prepared> bindings;  // the latest first
  Buffer arena = runtime::allocate({0}, u8);
  std::vector<Word> addresses;  // by region
};

Executor::Executor(Graph graph, const Device& device, const Device& interpreter, const Device& folder,
                   const Options& options, ConstantPool* pool)
    : kernels_(device, interpreter, folder),
      plan_(plan_of(std::move(graph), kernels_, options, pool)),
      binder_(plan_, kernels_, options),
      activations_(plan_) {
  if (backend().memory() == nullptr) return;
  const size_t first_region = 1 + plan_.inputs.size() + plan_.outputs.size();
  for (const Step& step : plan_.steps)
    for (const Tensor& tensor : step.arguments)
      if (tensor.storage->data &&
          constant_regions_.emplace(tensor.storage.get(), first_region + constants_.size()).second)
        constants_.push_back(*tensor.storage->data);
}

Executor::~Executor() = default;

const runtime::Backend& Executor::backend() const { return *detail::Internals::backend(device()); }

std::optional<size_t> Executor::region_of(const Storage& storage) const {
  if (storage.kind == Storage::Kind::arena) return 0;
  if (storage.kind == Storage::Kind::input) return 1 + storage.index;
  if (storage.kind == Storage::Kind::output) return 1 + plan_.inputs.size() + storage.index;
  const auto found = constant_regions_.find(&storage);
  return found != constant_regions_.end() ? std::optional(found->second) : std::nullopt;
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

void Executor::check_guards(Symbols symbols) const {
  for (const Guard& guard : plan_.guards) {
    if (guard.holds.evaluate(symbols) != 0) continue;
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
}

Shape Executor::without_spare_capacity(Shape symbols) const {
  check_guards(symbols);
  for (const KvCache& cache : plan_.kv_caches)
    symbols.insert(symbols.end(), {plan_.outputs[cache.output].shape[cache.axis].evaluate(symbols), 0});
  return symbols;
}

std::vector<Explained> Executor::explain(const Shape& symbols) {
  return binder_.explain(without_spare_capacity(symbols));
}

Executor::Prepared Executor::bind(const Shape& symbols, int64_t arena_held) {
  check_guards(symbols);
  if (backend().memory() == nullptr) activations_.check(symbols, arena_held);
  Binding binding = binder_.bind(symbols);
  Prepared bound{symbols, binding.arena_bytes, std::move(binding.launches)};
  for (const auto& [launch, place, storage, offset] : binding.relocations) {
    Word* word = &bound.launches[launch].words[place];
    if (const std::optional<size_t> region = region_of(*storage)) {
      bound.relocations.push_back({word, *region, offset});
      continue;
    }
    if (!storage->data && !bound.owned.contains(storage))
      bound.owned.emplace(storage, sent_to(backend(), buffer_of(storage->elements, storage->dtype, symbols)));
    *word = address_of(storage->data ? *storage->data : bound.owned.at(storage)) + offset;
  }
  return bound;
}

Executor::Prepared& Executor::prepared(Workspace& workspace, const Shape& symbols) {
  std::list<Prepared>& bindings = workspace.bindings;
  const auto found = std::ranges::find(bindings, symbols, &Prepared::symbols);
  if (found != bindings.end()) bindings.splice(bindings.begin(), bindings, found);
  else bindings.push_front(bind(symbols, workspace.arena.size()));
  if (bindings.size() > binding_limit) bindings.pop_back();
  return bindings.front();
}

std::vector<Shape> Executor::prepare(const Shape& symbols) {
  prepared(*lease(), plan_.kv_caches.empty() ? symbols : without_spare_capacity(symbols));
  std::vector<Shape> shapes;
  for (const Port& output : plan_.outputs) shapes.push_back(evaluate(output.shape, symbols));
  return shapes;
}

std::vector<bool> Executor::grow(Shape& symbols, std::span<const Buffer> inputs, std::vector<Buffer>& outputs) const {
  std::vector<bool> has_capacity(plan_.outputs.size());
  if (plan_.kv_caches.empty()) return has_capacity;
  check_guards(symbols);
  const bool are_callers = !outputs.empty();
  for (size_t index = outputs.size(); index < plan_.outputs.size(); ++index) {
    const Shape shape = evaluate(plan_.outputs[index].shape, symbols);
    const auto cache = std::ranges::find(plan_.kv_caches, index, &KvCache::output);
    outputs.push_back(cache != plan_.kv_caches.end() ? grown(inputs[cache->input], shape, cache->axis)
                                                     : allocate_on(backend(), shape, plan_.outputs[index].dtype));
  }
  for (const auto& [input, output, axis] : plan_.kv_caches) {
    const Buffer &past = inputs[input], &whole = outputs[output];
    const std::optional<int64_t> capacity = capacity_of(whole, axis);
    const bool in_place = starts_with(whole, past);
    has_capacity[output] = capacity && is_aligned(whole) &&
                           !(are_callers && (overlaps_another(whole, outputs) ||
                                             overlaps_another(whole, inputs, in_place ? &past : nullptr)));
    symbols.insert(symbols.end(), {has_capacity[output] ? capacity.value() : whole.shape()[axis],
                                   has_capacity[output] && in_place ? 1 : 0});
  }
  return has_capacity;
}

runtime::Outcome Executor::run(const Shape& given_symbols, std::span<const Buffer> inputs, std::vector<Buffer>& outputs,
                               const runtime::Turn* turn, std::span<std::byte* const> constants) {
  const bool are_callers = !outputs.empty();
  Shape symbols = given_symbols;
  // A device with memory of its own refuses what it cannot give.
  const bool is_on_host = backend().memory() == nullptr;
  const double new_bytes = are_callers ? 0 : output_bytes(plan_, symbols);
  if (is_on_host) runtime::require_memory(new_bytes, "the result");
  const std::vector<bool> has_capacity = grow(symbols, inputs, outputs);
  const Lease workspace = lease();
  Prepared& bound = prepared(*workspace, symbols);
  if (workspace->arena.shape()[0] < bound.arena_bytes) {
    workspace->arena = runtime::allocate({0}, u8);  // so that the two never exist at once
    if (is_on_host) runtime::require_memory(double(bound.arena_bytes) + new_bytes, "the run");
    workspace->arena = allocate_on(backend(), {bound.arena_bytes}, u8);
  }
  for (const Port& output : std::span(plan_.outputs).subspan(outputs.size()))
    outputs.push_back(allocate_on(backend(), evaluate(output.shape, symbols), output.dtype));

  // A buffer that the kernels cannot use as it is gets a dense double.
  std::vector<std::pair<const Buffer*, Buffer>> doubles;
  std::vector<Word>& addresses = workspace->addresses;
  const auto use = [&](const Buffer& buffer, bool as_it_is) {
    if (!as_it_is) doubles.emplace_back(&buffer, allocate_on(backend(), buffer.shape(), buffer.dtype()));
    addresses.push_back(address_of(as_it_is ? buffer : doubles.back().second));
  };
  const auto is_in_its_output = [&](size_t input) {
    const auto cache = std::ranges::find(plan_.kv_caches, input, &KvCache::input);
    return cache != plan_.kv_caches.end() &&
           symbols[given_symbols.size() + 2 * (cache - plan_.kv_caches.begin()) + 1] != 0;
  };
  addresses.assign(1, address_of(workspace->arena));
  for (size_t index = 0; index < inputs.size(); ++index)
    use(inputs[index], suits_kernels(inputs[index]) || is_in_its_output(index));
  for (const auto& [input, copy] : doubles) copy_on(backend(), runtime::state_of(copy), runtime::state_of(*input));
  const size_t input_doubles = doubles.size();
  const std::vector<bool> overlaps = are_callers ? overlapping(outputs, inputs) : std::vector<bool>();
  for (size_t index = 0; index < outputs.size(); ++index)
    use(outputs[index], !are_callers || has_capacity[index] || (suits_kernels(outputs[index]) && !overlaps[index]));
  for (std::byte* const constant : constants) addresses.push_back(std::bit_cast<Word>(constant));

  for (const auto& [word, region, offset] : bound.relocations) *word = addresses[region] + offset;
  runtime::Outcome outcome;
  if (turn != nullptr) outcome = backend().run_job(bound.launches, {device().threads(), turn->submitted, turn->ready});
  else backend().run(bound.launches, device().threads());
  for (const auto& [output, copy] : std::span(doubles).subspan(input_doubles))
    copy_on(backend(), runtime::state_of(*output), runtime::state_of(copy));
  return outcome;
}

}  // namespace tegula::graph
