#include "schedule/candidates.hpp"

#include <algorithm>

#include "base/shape.hpp"
#include "kernels/conv/winograd.hpp"
#include "kernels/gpu.hpp"
#include "kernels/index/gather.hpp"
#include "kernels/pool/pool.hpp"
#include "kernels/reduce/scan.hpp"
#include "kernels/scratchpad.hpp"

namespace tegula::graph {
namespace {

using ir::Opcode;
using Kind = Instruction::Kind;
using kernels::Work;

// Each later candidate must be this much better, since equal choices for unlike extents share their code.
constexpr double preference = 1.004;
// For the sums across a vector's lanes, and the wait for them.
constexpr double cycles_per_reduced_row = 20;

double vector_ops(const Instruction& instruction) {
  if (instruction.kind == Kind::literal) return 0;
  if (instruction.kind != Kind::elementwise) return instruction.kind == Kind::store ? 2 : 1;
  if (instruction.custom) return 16;
  switch (instruction.code) {
    case Opcode::div:
    case Opcode::sqrt: return 6;
    case Opcode::exp: return 14;
    case Opcode::pow: return 64;
    default: return ir::info(instruction.code).family == ir::Family::elementwise ? 1 : 26;
  }
}

Shape extents_of(const kernels::Axes& axes) {
  Shape extents;
  for (const kernels::RowAxis& axis : axes) extents.push_back(axis.extent);
  return extents;
}

double instruction_cycles(const FusedOp& fused, const Shape& space, const Target& target) {
  double cycles = 0;
  const double vectors = kernels::vectors_in(space.back(), target);
  for (const Instruction& instruction : fused.instructions)
    cycles += vectors * vector_ops(instruction) / target.vector_units +
              (instruction.kind == Kind::reduce ? cycles_per_reduced_row : 0);
  return cycles * double(element_count(std::span(space).first(space.size() - 1)));
}

Work work_in_tiles(const kernels::Axes& axes, const Shape& tile, double cycles) {
  Work work{.cycles = cycles};
  for (size_t axis = 0; axis < axes.size(); ++axis)
    if (!axes[axis].reduced) work.row_tiles *= double(tegula::ceil_div(axes[axis].extent, tile[axis]));
  return work;
}

kernels::RowAxis depth_of(const Step& step) {
  return {step.arguments[0].layout.shape.back().evaluate({}), step.depth_is_fixed};
}

void propose(const Problem& problem, const Target& target, const std::function<void(Schedule, Work)>& consider) {
  const Step& step = problem.step;
  const kernels::Axes& axes = problem.axes;
  const Shape space = extents_of(axes);
  const size_t rank = space.size();
  const auto in_tiles = [&](const Shape& tile, int64_t loads) {
    consider(tile, work_in_tiles(axes, tile, double(element_count(space) * loads) / target.lanes));
  };
  switch (step.fused.anchor.value_or(Op::elementwise)) {
    case Op::matmul: {
      const kernels::MatmulProblem product{.batch = element_count(std::span(space).first(rank - 2)),
                                           .rows = space[rank - 2],
                                           .columns = space[rank - 1],
                                           .depth = depth_of(step).extent,
                                           .rows_are_fixed = axes[rank - 2].fixed,
                                           .columns_are_fixed = axes.back().fixed,
                                           .depth_is_fixed = step.depth_is_fixed,
                                           .packed = step.arguments[1].is_packed(),
                                           .left = step.arguments[0].storage->dtype,
                                           .right = step.arguments[1].storage->dtype,
                                           .left_is_turned = step.arguments[0].layout.strides.back().evaluate({}) > 1};
      for (const auto& schedule : matmul_schedules(product)) consider(schedule, work_of(product, schedule, target));
      return;
    }
    case Op::convolution: {
      const kernels::ConvolutionProblem windows{step.fused.window, space, axes[1].fixed && axes[2].fixed,
                                                problem.bordered, step.arguments[0].storage->dtype};
      for (const auto& schedule : convolution_schedules(windows))
        consider(schedule, work_of(windows, schedule, target));
      return;
    }
    case Op::pool:
      return in_tiles(kernels::schedule_pool(space, axes[2].fixed, axes.back().fixed),
                      element_count(step.fused.window.window));
    case Op::gather: return in_tiles(kernels::schedule_gather(space, axes.back().fixed), 1);
    case Op::scan: return in_tiles(kernels::schedule_scan(space, axes.back().fixed), target.lanes);
    case Op::block_scaled: return in_tiles(kernels::schedule_block_scaled(space[0], target), depth_of(step).extent);
    default: break;
  }
  const kernels::RowSchedule schedule = kernels::schedule_rows(axes);
  consider(schedule, work_in_tiles(axes, schedule.tile, 0));
}

// An estimate for each element of a tile: two copies of what is loaded or stored, and a few temporaries.
int64_t result_bytes(const FusedOp& fused) {
  constexpr int64_t temporaries = 3;
  int64_t copied = 0, widest = 1;
  for (const Instruction& instruction : fused.instructions) {
    if (std::ranges::count(instruction.repeats, true) > 0) continue;
    if (instruction.kind == Kind::load || instruction.kind == Kind::store) copied += 2 * bytes_of(instruction.dtype);
    widest = std::max(widest, bytes_of(instruction.dtype));
  }
  return copied + temporaries * widest;
}

}  // namespace

double bytes_in(const Tensor& tensor) {
  auto bytes = double(bytes_of(tensor.storage->dtype));
  for (size_t axis = 0; axis < tensor.layout.rank(); ++axis)
    if (tensor.layout.strides[axis] != 0) bytes *= double(tensor.layout.shape[axis].evaluate({}));
  return bytes;
}

kernels::Footprint footprint_of(const Step& step, const std::vector<kernels::Traffic>& traffic) {
  const bool multiplies = step.fused.anchor == Op::matmul || step.fused.anchor == Op::convolution;
  kernels::Footprint footprint;
  double cycles = 0;
  for (size_t index = step.fused.anchor == Op::gather ? 1 : multiplies ? 2 : 0; index < traffic.size(); ++index) {
    footprint.others.bytes += traffic[index].bytes;
    cycles += traffic[index].bytes * traffic[index].cycles_per_byte;
  }
  footprint.others.cycles_per_byte = cycles / std::max(footprint.others.bytes, 1.0);
  if (multiplies) std::tie(footprint.input, footprint.weights) = std::pair(traffic[0], traffic[1]);
  // The plain taps among Winograd's weights are seldom read.
  if (const int64_t side = step.fused.window.winograd; side != 0)
    footprint.weights.bytes *= double(kernels::winograd_points(side)) / double(kernels::winograd_planes(side));
  return footprint;
}

std::vector<Candidate> candidates(const Problem& problem, const Target& target, int threads) {
  if (problem.step.fused.custom)
    return {{Shape(), {problem.footprint.others.bytes * problem.footprint.others.cycles_per_byte}}};
  const double fused = instruction_cycles(problem.step.fused, extents_of(problem.axes), target);
  std::vector<Candidate> all;
  double handicap = 1;
  propose(problem, target, [&](Schedule schedule, Work work) {
    work.cycles += fused;
    all.push_back({std::move(schedule), predict(work, problem.footprint, target, threads)});
    all.back().prediction.cycles *= std::exchange(handicap, handicap * preference);
  });
  std::ranges::stable_sort(all, {}, [](const Candidate& candidate) { return candidate.prediction.cycles; });
  return all;
}

Schedule on_gpu(const Step& step, const Target& target) {
  if (step.fused.anchor == Op::matmul)
    return kernels::gpu_matmul(step.axes, depth_of(step), step.arguments[0].storage->dtype, target);
  if (step.fused.anchor == Op::convolution)
    return kernels::gpu_convolution(step.axes, step.fused.window, step.arguments[0].storage->dtype, target);
  // The others have one schedule each, whose tiles also suit a block of threads.
  return candidates({step, step.axes}, target, 1)[0].schedule;
}

Schedule fitted(const Step& step, const Target& target, int64_t bytes) {
  if (step.fused.custom) return Shape();
  const kernels::Room capacity{target, bytes, step.arguments[0].storage->dtype, result_bytes(step.fused)};
  switch (step.fused.anchor.value_or(Op::elementwise)) {
    case Op::matmul: return kernels::fit_matmul(step.axes, depth_of(step), capacity);
    case Op::convolution: return kernels::fit_convolution(step.axes, step.fused.window, capacity);
    case Op::pool: return kernels::fit_pool(step.axes, step.fused.window, capacity);
    case Op::gather: return kernels::fit_gather(step.axes, capacity);
    case Op::scan: return kernels::fit_scan(step.axes, capacity);
    case Op::block_scaled: return kernels::schedule_block_scaled(step.axes[0].extent, target, bytes);
    default: return kernels::fit_rows(step.axes, capacity);
  }
}

}  // namespace tegula::graph
