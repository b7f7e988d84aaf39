#include "graph/executor.hpp"

#include <algorithm>
#include <bit>
#include <exception>
#include <list>
#include <set>

#include "runtime/device_memory.hpp"
#include "runtime/program.hpp"

namespace tegula::graph {
namespace {

// How many sets of extents a workspace remembers. Binding another compiles nothing that was compiled before.
constexpr size_t binding_limit = 32;

// Launches are bound at made-up addresses, far from each other and from real ones, and moved at each run.
Word stand_in(size_t region) { return (Word{1} << 62) + static_cast<Word>(region) * (Word{1} << 46); }

Word address_of(const Buffer& buffer) { return std::bit_cast<Word>(runtime::state_of(buffer).data); }

bool suits_kernels(const Buffer& buffer) {
  return runtime::is_dense(runtime::state_of(buffer)) && address_of(buffer) % runtime::buffer_alignment == 0;
}

bool overlaps_another(const Buffer& buffer, std::span<const Buffer> others) {
  const ByteRange range = runtime::addresses_of(runtime::state_of(buffer));
  return std::ranges::any_of(others, [&](const Buffer& other) {
    return &other != &buffer && range.overlaps(runtime::addresses_of(runtime::state_of(other)));
  });
}

// Runs the jobs on up to `threads` threads, and throws what the first that failed threw.
void in_parallel(const std::vector<size_t>& jobs, int threads, const std::function<void(size_t)>& work) {
  std::vector<std::exception_ptr> errors(jobs.size());
#pragma omp parallel for schedule(dynamic) num_threads(threads) if (jobs.size() > 1)
  for (size_t index = 0; index < jobs.size(); ++index) {
    try {
      work(jobs[index]);
    } catch (...) {
      errors[index] = std::current_exception();
    }
  }
  for (const std::exception_ptr& error : errors)
    if (error) std::rethrow_exception(error);
}

}  // namespace

// The plan for one set of extents.
struct Executor::Binding {
  struct Relocation {
    Word* word;
    size_t region;
    int64_t offset;
  };

  Shape symbols;
  int64_t arena_bytes = 0;
  std::vector<Shape> output_shapes = {};
  std::vector<runtime::Launch> launches = {};
  std::vector<Relocation> relocations = {};
  std::vector<Buffer> owned = {};  // the tensors that hold extents
};

// All that one run needs for itself.
struct Executor::Workspace {
  std::list<Binding> bindings;  // the latest first
  Buffer arena = runtime::allocate({0}, u8);
  std::vector<Word> addresses;  // by region
};

Executor::Executor(Graph graph, const Device& device, const Device& interpreter)
    : kernels_(device, interpreter), plan_(make_plan(std::move(graph), kernels_)) {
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
    std::string given;
    for (const Port& input : plan_.inputs)
      if (!constants(input.shape))
        given += fmt::format("{}'{}' is {} = {}", given.empty() ? "" : ", and ", input.name, dims_text(input.shape),
                             shape_text(evaluate(input.shape, symbols)));
    fail(ErrorKind::argument, "the inputs' shapes do not suit the model: {}; here {}", guard.message, given);
  }
}

std::vector<Buffer> Executor::stand_ins(const Step& step, Symbols symbols, std::vector<Buffer>& owned) const {
  std::vector<Buffer> buffers;
  for (const Tensor& tensor : step.arguments) {
    const Storage& storage = *tensor.storage;
    Word base = 0;
    if (storage.data) base = address_of(*storage.data);
    else if (const auto region = region_of(storage)) base = stand_in(*region) + storage.start.evaluate(symbols);
    else base = address_of(owned.emplace_back(sent_to(backend(), buffer_of(storage.elements, storage.dtype, symbols))));
    buffers.push_back(locate(tensor, symbols, std::bit_cast<std::byte*>(base)));
  }
  return buffers;
}

Schedule Executor::schedule(const Step& step, Symbols symbols) {
  std::vector<Buffer> owned;
  return kernels_.schedule(step, symbols, stand_ins(step, symbols, owned), device());
}

Executor::Binding Executor::bind(const Shape& symbols) {
  check_guards(symbols);
  Binding binding{symbols, plan_.arena_bytes.evaluate(symbols)};
  for (const Port& output : plan_.outputs) binding.output_shapes.push_back(evaluate(output.shape, symbols));

  struct Pending {
    const Step* step;
    const Kernel* kernel;
    std::vector<Buffer> buffers;
  };
  std::vector<Pending> pending;
  for (const Step& step : plan_.steps) {
    if (!is_active(step, symbols)) continue;
    std::vector<Buffer> buffers = stand_ins(step, symbols, binding.owned);
    const Kernel& kernel = kernels_.kernel(step.recipe, kernels_.schedule(step, symbols, buffers, device()));
    pending.push_back({&step, &kernel, std::move(buffers)});
  }

  // Each kernel's first use goes first, so that no thread waits for what another is compiling.
  std::vector<size_t> rounds[2];
  std::set<const Kernel*> seen;
  for (size_t index = 0; index < pending.size(); ++index)
    rounds[seen.insert(pending[index].kernel).second ? 0 : 1].push_back(index);
  binding.launches.resize(pending.size());
  for (const std::vector<size_t>& round : rounds)
    in_parallel(round, device().threads(), [&](size_t index) {
      const auto& [step, kernel, buffers] = pending[index];
      binding.launches[index] = bind_step(*step, *kernel, symbols, buffers, device());
    });

  for (size_t index = 0; index < pending.size(); ++index) {
    runtime::Launch& launch = binding.launches[index];
    const std::vector<Tensor>& arguments = pending[index].step->arguments;
    for (size_t argument = 0; argument < arguments.size(); ++argument) {
      const Storage& storage = *arguments[argument].storage;
      const std::optional<size_t> region = region_of(storage);
      if (!region) continue;
      Word* word = &launch.words[runtime::first_word(launch.executable->module, first_argument + argument)];
      const Word base = storage.data ? address_of(*storage.data) : stand_in(*region);
      binding.relocations.push_back({word, *region, *word - base});
    }
  }
  return binding;
}

Executor::Binding& Executor::binding(Workspace& workspace, const Shape& symbols) {
  std::list<Binding>& bindings = workspace.bindings;
  const auto found = std::ranges::find(bindings, symbols, &Binding::symbols);
  if (found != bindings.end()) bindings.splice(bindings.begin(), bindings, found);
  else bindings.push_front(bind(symbols));
  if (bindings.size() > binding_limit) bindings.pop_back();
  return bindings.front();
}

std::vector<Shape> Executor::prepare(const Shape& symbols) { return binding(*lease(), symbols).output_shapes; }

runtime::Outcome Executor::run(const Shape& symbols, std::span<const Buffer> inputs, std::vector<Buffer>& outputs,
                               const runtime::Turn* turn, std::span<std::byte* const> constants) {
  const Lease workspace = lease();
  Binding& bound = binding(*workspace, symbols);
  if (workspace->arena.shape()[0] < bound.arena_bytes) {
    workspace->arena = runtime::allocate({0}, u8);  // so that the two never exist at once
    workspace->arena = allocate_on(backend(), {bound.arena_bytes}, u8);
  }
  const bool are_callers = !outputs.empty();
  for (size_t index = outputs.size(); index < plan_.outputs.size(); ++index)
    outputs.push_back(allocate_on(backend(), bound.output_shapes[index], plan_.outputs[index].dtype));

  // A buffer that the kernels cannot use as it is gets a dense double.
  std::vector<std::pair<const Buffer*, Buffer>> doubles;
  std::vector<Word>& addresses = workspace->addresses;
  const auto use = [&](const Buffer& buffer, bool as_it_is) {
    if (!as_it_is) doubles.emplace_back(&buffer, allocate_on(backend(), buffer.shape(), buffer.dtype()));
    addresses.push_back(address_of(as_it_is ? buffer : doubles.back().second));
  };
  addresses.assign(1, address_of(workspace->arena));
  for (const Buffer& input : inputs) use(input, suits_kernels(input));
  for (const auto& [input, copy] : doubles) copy_on(backend(), runtime::state_of(copy), runtime::state_of(*input));
  const size_t input_doubles = doubles.size();
  for (const Buffer& output : outputs)
    use(output, !are_callers ||
                    (suits_kernels(output) && !overlaps_another(output, inputs) && !overlaps_another(output, outputs)));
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
