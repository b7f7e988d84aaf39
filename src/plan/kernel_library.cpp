#include "plan/kernel_library.hpp"

#include <algorithm>
#include <bit>

#include "plan/launch_table.hpp"
#include "runtime/launch/program.hpp"
#include "runtime/memory/buffer.hpp"
#include "schedule/candidates.hpp"

namespace tegula::graph {
namespace {

// Interpreting this many elements takes less time than compiling a kernel.
constexpr int64_t interpreted_elements = 32768;

std::byte* constant_base(const Storage& storage) { return runtime::state_of(storage.data.value()).data; }

// The three numbers of make_kernel. A nest keeps its number of tasks as its rows get fewer.
Dims numbers_of(const ScheduledKernel& scheduled, const Box& box) {
  const Step& last = scheduled.stages.back();
  if (!scheduled.nest) return {last.pads[0], last.pads[1], 0};
  const auto& [band, strip, parts] = scheduled.division;
  const Dim& rows = last.space[scheduled.nest->outer];
  if (rows.is_constant() || scheduled.nest->is_for_gpu()) return {band, strip, parts};
  const Dim share = ceil_div(rows, tegula::ceil_div(box.greatest(rows), strip));
  return {scheduled.nest->scratches.empty() ? share : minimum(share, scheduled.nest->tallest_band), share, parts};
}

KernelKey key_of(const ScheduledKernel& scheduled) {
  KernelKey key{{}, scheduled.schedules, scheduled.nest};
  for (const Step& stage : scheduled.stages) key.fused_ops.push_back(stage.fused);
  return key;
}

}  // namespace

bool ScheduledKernel::is_in_scratch(size_t stage, size_t argument) const {
  return nest && nest->stages[stage].arguments[argument + 1].part == kernels::Nest::Part::scratch;
}

std::string ScheduledKernel::name() const { return key_of(*this).name(); }

std::vector<Shape> ScheduledKernel::numbers() const {
  std::vector<Shape> lists = {nest ? Shape{division.band, division.strip, division.parts} : Shape()};
  for (const Schedule& schedule : schedules) lists.push_back(kernels::schedule_numbers(schedule));
  return lists;
}

std::string ScheduledKernel::text() const {
  if (stages[0].fused.custom) return "its own";
  std::string text;
  if (nest && nest->tasks == kernels::Nest::Tasks::in_turn)
    text = fmt::format("in turn, in {} parts: ", division.parts);
  else if (nest && nest->tasks != kernels::Nest::Tasks::bands)
    text = fmt::format("side by side, columns in {} parts: ", division.parts);
  else if (nest) text = fmt::format("one nest, bands of {} rows, {} to a task: ", division.band, division.strip);
  for (size_t index = 0; index < stages.size(); ++index)
    text += fmt::format("{}{} over {}", index > 0 ? "; " : "", schedule_text(schedules[index]),
                        dims_text(stages[index].space));
  return text;
}

Buffer locate(const Tensor& tensor) {
  if (tensor.is_packed()) return tensor.storage->data.value();
  const auto& [shape, strides, offset] = tensor.layout;
  Shape extents = evaluate(shape, {});
  const DType type = tensor.storage->dtype;
  if (element_count(extents) == 0) return runtime::allocate(std::move(extents), type);
  return Buffer::wrap(constant_base(*tensor.storage) + offset.evaluate({}) * bytes_of(type), type, std::move(extents),
                      evaluate(strides, {}));
}

Buffer buffer_of(const Dims& elements, DType type, Symbols symbols) {
  Buffer buffer = runtime::allocate({std::ssize(elements)}, type);
  for (size_t index = 0; index < elements.size(); ++index)
    write_word(runtime::state_of(buffer).data + index * size_of(type), type, elements[index].evaluate(symbols));
  return buffer;
}

const Kernel& KernelLibrary::kernel(const ScheduledKernel& scheduled) {
  const KernelKey key = key_of(scheduled);
  const std::lock_guard lock(mutex_);
  const auto found = kernels_.find(key);
  return found != kernels_.end() ? found->second : kernels_.emplace(key, make_kernel(key)).first->second;
}

Call KernelLibrary::call_of(ScheduledKernel scheduled, const Storages& storages, const Box& box) {
  for (size_t stage = 0; stage < scheduled.stages.size(); ++stage) {
    const Step& step = scheduled.stages[stage];
    if (auto* rows = std::get_if<kernels::RowSchedule>(&scheduled.schedules[stage]))
      for (size_t axis = 0; axis < step.axes.size(); ++axis)
        rows->ragged |= step.axes[axis].reduced && !step.space[axis].is_constant();
  }
  Call call{.kernel = &kernel(scheduled), .condition = scheduled.stages[0].condition};
  const bool is_custom = scheduled.stages[0].fused.custom != nullptr;
  if (!is_custom)
    for (const Dim& number : numbers_of(scheduled, box)) call.operands.emplace_back(number);
  const auto extents_only = [](const Dims& shape) { return Call::View{std::nullopt, {shape, Dims(shape.size())}}; };
  for (size_t stage = 0; stage < scheduled.stages.size(); ++stage) {
    const Step& step = scheduled.stages[stage];
    if (!is_custom) call.operands.emplace_back(extents_only(step.space));
    for (size_t index = 0; index < step.arguments.size(); ++index) {
      const auto& [storage, layout] = step.arguments[index];
      const auto place = static_cast<size_t>(std::ranges::find(storages, storage.get()) - storages.begin());
      call.operands.emplace_back(scheduled.is_in_scratch(stage, index) ? extents_only(layout.shape)
                                                                       : Call::View{place, layout, step.writes(index)});
    }
  }
  return call;
}

runtime::Launch KernelLibrary::bind(const ScheduledKernel& scheduled, const Bases& bases, const Device& device) {
  const runtime::Backend& backend = *detail::Internals::backend(device);
  const Storages storages = storages_of(scheduled.stages);
  Call call = call_of(scheduled, storages, Box({}));
  specialise(call, storages, {}, backend);

  const Step& first = scheduled.stages[0];
  runtime::Launch launch{call.code->compiled(backend), {}, {}, first.origins.empty() ? "" : first.origins[0]};
  launch.is_custom = first.fused.custom != nullptr;
  Formulas none(1, 0);
  const auto start_of = [&](const Storage& storage) { return Number::constant(std::bit_cast<Word>(bases(storage))); };
  for (const Number word : words_of({&call, &storages}, start_of, none)) launch.words.push_back(word.plus);
  call.code->count_tasks(launch);
  return launch;
}

// Only the compiler knows all that a kernel keeps in core memory. Where it refuses an estimate, a smaller one is tried.
ScheduledKernel KernelLibrary::fit(const Step& step, int64_t bytes) {
  const auto within = [&](int64_t room) { return fitted(step, device_.target(), room); };
  while (true) {
    ScheduledKernel tried{{step}, {within(bytes)}};
    try {
      bind(tried, [](const Storage& /*storage*/) { return nullptr; });  // it is never run
      return tried;
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::device) throw;
      while (bytes > 0 && within(bytes) == tried.schedules[0]) bytes = bytes * 3 / 4;
      if (within(bytes) != tried.schedules[0]) continue;
      fail(ErrorKind::device, "{} does not fit even in its smallest tiles: {}",
           step.origins.empty() ? "a node" : step.origins[0], error.what());
    }
  }
}

void KernelLibrary::run_now(const Step& step) {
  if (!is_active(step, {})) return;
  int64_t elements = 0;
  for (const Tensor& tensor : step.arguments) elements += product(tensor.layout.shape).evaluate({});
  const Device& device = elements <= interpreted_elements ? interpreter_ : folder_;
  const Step ready = evaluated(step, {});
  const ScheduledKernel scheduled =
      device.target().kind == DeviceKind::sim
          ? fit(ready, device.target().capacity(Space::core))
          : ScheduledKernel{{ready}, {candidates({ready, ready.axes}, device.target(), device.threads())[0].schedule}};
  const runtime::Launch launch = bind(scheduled, constant_base, device);
  detail::Internals::backend(device)->run({&launch, 1}, device.threads());
}

}  // namespace tegula::graph
