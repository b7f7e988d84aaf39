#include "graph/launch.hpp"

#include <algorithm>

#include "runtime/buffer.hpp"
#include "runtime/program.hpp"
#include "templates/gather.hpp"
#include "templates/pool.hpp"
#include "templates/scan.hpp"
#include "templates/scratchpad.hpp"

namespace tegula::graph {
namespace {

// Interpreting this many elements takes less time than compiling a kernel.
constexpr int64_t interpreted_elements = 32768;

bool is_packed(const Tensor& tensor) {
  return tensor.storage->data && runtime::state_of(*tensor.storage->data).panel != 0;
}

templates::Axes axes_of(const Step& step, Symbols symbols) {
  templates::Axes axes = step.axes;
  for (size_t axis = 0; axis < step.space.size(); ++axis) {
    if (step.recipe.anchor) axes.push_back({.fixed = step.space[axis].is_constant()});
    axes[axis].extent = step.space[axis].evaluate(symbols);
  }
  return axes;
}

Schedule schedule_for_caches(const Step& step, Symbols symbols, const Device& device) {
  const Shape space = evaluate(step.space, symbols);
  const size_t rank = space.size();
  const bool last_is_fixed = step.space.back().is_constant();
  switch (step.recipe.anchor.value_or(Op::elementwise)) {
    case Op::matmul:
      return templates::schedule_matmul({.batch = element_count(std::span(space).first(rank - 2)),
                                         .rows = space[rank - 2],
                                         .columns = space[rank - 1],
                                         .depth = step.arguments[0].layout.shape.back().evaluate(symbols),
                                         .columns_are_fixed = last_is_fixed,
                                         .depth_is_fixed = step.arguments[0].layout.shape.back().is_constant(),
                                         .packed = is_packed(step.arguments[1])},
                                        device.target(), device.threads());
    case Op::convolution:
      return templates::schedule_convolution(step.recipe.window, space,
                                             step.space[1].is_constant() && step.space[2].is_constant(),
                                             device.target(), device.threads());
    case Op::pool: return templates::schedule_pool(space, step.space[2].is_constant(), last_is_fixed);
    case Op::gather: return templates::schedule_gather(space, last_is_fixed);
    case Op::scan: return templates::schedule_scan(space, last_is_fixed);
    default: break;
  }
  return templates::schedule_rows(axes_of(step, symbols));
}

// An estimate for each element of a tile: two copies of what is loaded or stored, and a few temporaries.
int64_t result_bytes(const Recipe& recipe) {
  constexpr int64_t temporaries = 3;
  int64_t copied = 0, widest = 1;
  for (const Instruction& instruction : recipe.instructions) {
    if (std::ranges::count(instruction.repeats, true) > 0) continue;
    const bool is_access = instruction.kind == Instruction::Kind::load || instruction.kind == Instruction::Kind::store;
    if (is_access) copied += 2 * bytes_of(instruction.dtype);
    widest = std::max(widest, bytes_of(instruction.dtype));
  }
  return copied + temporaries * widest;
}

Schedule schedule_for_scratchpad(const Step& step, Symbols symbols, const Target& target, int64_t bytes) {
  const templates::Room room{target, bytes, step.arguments[0].storage->dtype, result_bytes(step.recipe)};
  const templates::Axes axes = axes_of(step, symbols);
  switch (step.recipe.anchor.value_or(Op::elementwise)) {
    case Op::matmul: {
      const Dim& depth = step.arguments[0].layout.shape.back();
      return templates::fit_matmul(axes, {depth.evaluate(symbols), depth.is_constant()}, room);
    }
    case Op::convolution: return templates::fit_convolution(axes, step.recipe.window, room);
    case Op::pool: return templates::fit_pool(axes, step.recipe.window, room);
    case Op::gather: return templates::fit_gather(axes, room);
    case Op::scan: return templates::fit_scan(axes, room);
    default: return templates::fit_rows(axes, room);
  }
}

}  // namespace

bool is_active(const Step& step, Symbols symbols) {
  const auto writes = [&](const Instruction& instruction) {
    if (instruction.kind != Instruction::Kind::store) return false;
    return element_count(evaluate(step.arguments[instruction.argument - 1].layout.shape, symbols)) > 0;
  };
  return step.condition.evaluate(symbols) != 0 && std::ranges::any_of(step.recipe.instructions, writes);
}

Buffer locate(const Tensor& tensor, Symbols symbols, std::byte* base) {
  if (is_packed(tensor)) return tensor.storage->data.value();
  const auto& [shape, strides, offset] = tensor.layout;
  Shape extents = evaluate(shape, symbols);
  const DType type = tensor.storage->dtype;
  if (element_count(extents) == 0) return runtime::allocate(std::move(extents), type);
  return Buffer::wrap(base + offset.evaluate(symbols) * bytes_of(type), type, std::move(extents),
                      evaluate(strides, symbols));
}

Buffer locate(const Tensor& tensor) { return locate(tensor, {}, runtime::state_of(tensor.storage->data.value()).data); }

Buffer buffer_of(const Dims& elements, DType type, Symbols symbols) {
  Buffer buffer = runtime::allocate({std::ssize(elements)}, type);
  for (size_t index = 0; index < elements.size(); ++index)
    write_word(runtime::state_of(buffer).data + index * size_of(type), type, elements[index].evaluate(symbols));
  return buffer;
}

const Kernel& KernelLibrary::kernel(const Recipe& recipe, const Schedule& schedule) {
  const std::lock_guard lock(mutex_);
  std::map<Schedule, Kernel>& variants = kernels_[recipe];
  if (!variants.contains(schedule)) variants.emplace(schedule, make_kernel(recipe, schedule));
  return variants.at(schedule);
}

// Only the compiler knows all that a kernel keeps in core memory. Where it refuses an estimate, a smaller one is tried.
Schedule KernelLibrary::schedule(const Step& step, Symbols symbols, const std::vector<Buffer>& buffers,
                                 const Device& device) {
  const Target& target = device.target();
  if (target.kind != DeviceKind::sim) return schedule_for_caches(step, symbols, device);
  const auto within = [&](int64_t bytes) { return schedule_for_scratchpad(step, symbols, target, bytes); };
  for (int64_t bytes = target.capacity(Space::core);;) {
    Schedule tried = within(bytes);
    try {
      bind_step(step, kernel(step.recipe, tried), symbols, buffers, device);
      return tried;
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::device) throw;
      while (bytes > 0 && within(bytes) == tried) bytes = bytes * 3 / 4;
      if (within(bytes) != tried) continue;
      fail(ErrorKind::device, "{} does not fit even in its smallest tiles: {}",
           step.origins.empty() ? "a node" : step.origins[0], error.what());
    }
  }
}

void KernelLibrary::run_now(const Step& step) {
  if (!is_active(step, {})) return;
  std::vector<Buffer> buffers;
  int64_t elements = 0;
  for (const Tensor& tensor : step.arguments) elements += buffers.emplace_back(locate(tensor)).size();
  const Device& device = elements <= interpreted_elements ? interpreter_ : device_;
  const runtime::Launch launch =
      bind_step(step, kernel(step.recipe, schedule(step, {}, buffers, device)), {}, buffers, device);
  detail::Internals::backend(device)->run({&launch, 1}, device.threads());
}

runtime::Launch bind_step(const Step& step, const Kernel& kernel, Symbols symbols, std::vector<Buffer> buffers,
                          const Device& device) {
  alignas(64) static const std::uint8_t never_read = 0;
  buffers.insert(buffers.begin(), Buffer::wrap(&never_read, evaluate(step.space, symbols), Shape(step.space.size())));
  const detail::Argument arguments[] = {detail::number(step.pads[0].evaluate(symbols)),
                                        detail::number(step.pads[1].evaluate(symbols)), std::move(buffers)};
  runtime::Launch launch = detail::Internals::program(kernel)->bind(*detail::Internals::backend(device), arguments);
  if (!step.origins.empty()) launch.label = step.origins[0];
  return launch;
}

}  // namespace tegula::graph
