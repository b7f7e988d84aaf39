#include "plan/launch.hpp"

#include <algorithm>

#include "runtime/launch/program.hpp"
#include "runtime/memory/buffer.hpp"
#include "schedule/candidates.hpp"

namespace tegula::graph {
namespace {

// Interpreting this many elements takes less time than compiling a kernel.
constexpr int64_t interpreted_elements = 32768;

std::byte* constant_base(const Storage& storage) { return runtime::state_of(storage.data.value()).data; }

Buffer extents_only(const Dims& shape) {
  alignas(64) static const std::uint8_t never_read = 0;
  return Buffer::wrap(&never_read, evaluate(shape, {}), Shape(shape.size()));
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

size_t ScheduledKernel::parameter_of(size_t stage, size_t argument) const {
  if (stages[0].fused.custom) return argument;
  size_t parameter = kernel_numbers + 1 + argument;
  for (size_t earlier = 0; earlier < stage; ++earlier) parameter += 1 + stages[earlier].arguments.size();
  return parameter;
}

std::string ScheduledKernel::name() const { return key_of(*this).name(); }

std::string ScheduledKernel::text() const {
  if (stages[0].fused.custom) return "its own";
  std::string text;
  if (nest && nest->side_by_side) text = fmt::format("side by side, columns in {} parts: ", division.parts);
  else if (nest) text = fmt::format("one nest, bands of {} rows, {} to a task: ", division.band, division.strip);
  for (size_t index = 0; index < stages.size(); ++index)
    text += fmt::format("{}{} over {}", index > 0 ? "; " : "", schedule_text(schedules[index]),
                        dims_text(stages[index].space));
  return text;
}

Buffer locate(const Tensor& tensor, std::byte* base) {
  if (tensor.is_packed()) return tensor.storage->data.value();
  const auto& [shape, strides, offset] = tensor.layout;
  Shape extents = evaluate(shape, {});
  const DType type = tensor.storage->dtype;
  if (element_count(extents) == 0) return runtime::allocate(std::move(extents), type);
  return Buffer::wrap(base + offset.evaluate({}) * bytes_of(type), type, std::move(extents), evaluate(strides, {}));
}

Buffer locate(const Tensor& tensor) { return locate(tensor, constant_base(*tensor.storage)); }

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

runtime::Launch KernelLibrary::bind(const ScheduledKernel& scheduled, const Bases& bases, const Device& device) {
  const Step& first = scheduled.stages[0];
  std::vector<Buffer> buffers;
  for (size_t stage = 0; stage < scheduled.stages.size(); ++stage) {
    const Step& step = scheduled.stages[stage];
    if (!step.fused.custom) buffers.push_back(extents_only(step.space));
    for (size_t index = 0; index < step.arguments.size(); ++index) {
      const Tensor& tensor = step.arguments[index];
      buffers.push_back(scheduled.is_in_scratch(stage, index) ? extents_only(tensor.layout.shape)
                                                              : locate(tensor, bases(*tensor.storage)));
    }
  }
  std::vector<detail::Argument> arguments;
  if (first.fused.custom) {
    arguments.assign(buffers.begin(), buffers.end());
  } else {
    const auto& [band, strip, parts] = scheduled.division;
    for (const int64_t number :
         scheduled.nest ? Shape{band, strip, parts} : Shape{first.pads[0].evaluate({}), first.pads[1].evaluate({}), 0})
      arguments.emplace_back(detail::number(number));
    arguments.emplace_back(std::move(buffers));
  }
  runtime::Launch launch =
      detail::Internals::program(kernel(scheduled))->bind(*detail::Internals::backend(device), arguments);
  if (!first.origins.empty()) launch.label = first.origins[0];
  launch.is_custom = static_cast<bool>(first.fused.custom);
  return launch;
}

// Only the compiler knows all that a kernel keeps in core memory. Where it refuses an estimate, a smaller one is tried.
ScheduledKernel KernelLibrary::fit(const Step& step, const Bases& bases) {
  const auto within = [&](int64_t bytes) { return fitted(step, device_.target(), bytes); };
  for (int64_t bytes = device_.target().capacity(Space::core);;) {
    ScheduledKernel tried{{step}, {within(bytes)}};
    try {
      bind(tried, bases);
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
          ? fit(ready, constant_base)
          : ScheduledKernel{{ready}, {candidates({ready, ready.axes}, device.target(), device.threads())[0].schedule}};
  const runtime::Launch launch = bind(scheduled, constant_base, device);
  detail::Internals::backend(device)->run({&launch, 1}, device.threads());
}

}  // namespace tegula::graph
