#include "schedule/candidates.hpp"

#include "kernels/gpu_cost.hpp"

#include <algorithm>

#include "base/shape.hpp"
#include "kernels/conv/winograd.hpp"
#include "kernels/scratchpad.hpp"

namespace tegula::graph {
namespace {

using ir::Opcode;
using Kind = Instruction::Kind;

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

double instruction_cycles(const FusedOp& fused, const Shape& space, const Target& target) {
  double cycles = 0;
  const double vectors = kernels::vectors_in(space.back(), target);
  for (const Instruction& instruction : fused.instructions)
    cycles += vectors * vector_ops(instruction) / target.vector_units +
              (instruction.kind == Kind::reduce ? cycles_per_reduced_row : 0);
  return cycles * double(element_count(std::span(space).first(space.size() - 1)));
}

// The step has an anchor.
kernels::Problem for_family(const Step& step, const kernels::Axes& axes, bool bordered = false) {
  kernels::Problem problem{axes, {}, step.depth_is_fixed, bordered, step.is_bounded};
  for (const Tensor& operand : std::span(step.arguments).first(kernels::operand_count(step.fused.family.value())))
    problem.operands.push_back({operand.storage->dtype, evaluate(operand.layout.shape, {}),
                                evaluate(operand.layout.strides, {}), operand.is_packed()});
  return problem;
}

kernels::Candidates<Schedule> propose(const Problem& problem, const Target& target) {
  if (const std::optional<kernels::Family>& family = problem.step.fused.family)
    return kernels::candidates(*family, for_family(problem.step, problem.axes, problem.bordered), target);
  const auto is_product = [](const Instruction& each) {
    return each.kind == Kind::reduce && each.reduction == Reduction::product;
  };
  const kernels::RowSchedule schedule =
      kernels::schedule_rows(problem.axes,
                             {.is_bounded = problem.step.is_bounded,
                              .multiplies = std::ranges::any_of(problem.step.fused.instructions, is_product)},
                             target);
  return {{schedule, kernels::work_in_tiles(problem.axes, schedule.tile, 0)}};
}

// An estimate for each element of a tile: two copies of what is loaded or stored, and a few temporaries.
int64_t result_bytes(const FusedOp& fused) {
  constexpr int64_t temporaries = 3;
  int64_t copied = 0, widest = 1;
  for (const Instruction& instruction : fused.instructions) {
    if (std::ranges::count(instruction.repeats, true) > 0) continue;
    if (instruction.kind == Kind::load || instruction.kind == Kind::read || instruction.kind == Kind::store)
      copied += 2 * bytes_of(instruction.dtype);
    widest = std::max(widest, bytes_of(instruction.dtype));
  }
  return copied + temporaries * widest;
}

// A GPU has instructions for exponentials and reciprocals, but issues them at a quarter of the usual rate.
double gpu_instructions(const Instruction& instruction) {
  if (instruction.kind != Kind::elementwise) return instruction.kind == Kind::load ? 3 : 0;
  if (instruction.code == Opcode::cast) return is_half(instruction.dtype) && !instruction.skips_rounding ? 2 : 0;
  return instruction.code == Opcode::gelu ? 16 : std::min(vector_ops(instruction), 8.0);
}

// What repeats along an axis costs little for each element, and nor does all that is made from such values alone.
kernels::EpilogueCost epilogue_cost(const FusedOp& fused) {
  kernels::EpilogueCost cost;
  std::vector<bool> is_whole;
  for (const Instruction& each : fused.instructions) {
    const bool is_source =
        each.kind == Kind::anchor || (each.kind == Kind::load && std::ranges::count(each.repeats, true) == 0);
    is_whole.push_back(is_source ||
                       std::ranges::any_of(each.operands, [&](size_t operand) -> bool { return is_whole[operand]; }));
    if (!is_whole.back()) continue;
    cost.instructions += gpu_instructions(each);
    if (each.kind == Kind::load) cost.loaded_bytes += bytes_of(each.dtype);
    if (each.kind == Kind::store) cost.stored_bytes += bytes_of(each.dtype);
  }
  return cost;
}

}  // namespace

double bytes_in(const Tensor& tensor) {
  auto bytes = double(bytes_of(tensor.storage->dtype));
  for (size_t axis = 0; axis < tensor.layout.rank(); ++axis)
    if (tensor.layout.strides[axis] != 0) bytes *= double(tensor.layout.shape[axis].evaluate({}));
  return bytes;
}

kernels::Footprint footprint_of(const Step& step, const std::vector<kernels::Traffic>& traffic) {
  const kernels::Traits traits = step.fused.traits();
  kernels::Footprint footprint;
  double cycles = 0;
  for (size_t index = traits.reads_sparsely ? 1 : traits.multiplies ? 2 : 0; index < traffic.size(); ++index) {
    footprint.others.bytes += traffic[index].bytes;
    cycles += traffic[index].bytes * traffic[index].cycles_per_byte;
  }
  footprint.others.cycles_per_byte = cycles / std::max(footprint.others.bytes, 1.0);
  if (traits.multiplies) std::tie(footprint.input, footprint.weights) = std::pair(traffic[0], traffic[1]);
  // The plain taps among Winograd's weights are seldom read.
  if (const int64_t side = step.fused.window().winograd; side != 0)
    footprint.weights.bytes *= double(kernels::winograd_points(side)) / double(kernels::winograd_planes(side));
  return footprint;
}

std::vector<Candidate> candidates(const Problem& problem, const Target& target, int threads) {
  if (problem.step.fused.custom)
    return {{Shape(), {problem.footprint.others.bytes * problem.footprint.others.cycles_per_byte}}};
  const double fused = instruction_cycles(problem.step.fused, extents_of(problem.axes), target);
  std::vector<Candidate> all;
  double handicap = 1;
  for (auto& [schedule, work] : propose(problem, target)) {
    work.cycles += fused;
    all.push_back({std::move(schedule), predict(work, problem.footprint, target, threads)});
    all.back().prediction.cycles *= std::exchange(handicap, handicap * preference);
  }
  std::ranges::stable_sort(all, {}, [](const Candidate& candidate) { return candidate.prediction.cycles; });
  return all;
}

std::vector<Candidate> on_gpu(const Step& step, const Target& target) {
  // Row-wise tiles also suit a block of threads.
  if (!step.fused.family) return {{candidates({step, step.axes}, target, 1)[0].schedule, {}}};
  Target own = target;
  if (step.fused.allows_tf32 && target.has_matrix_unit(f16)) own.matrix_types |= 1U << static_cast<unsigned>(f32);
  kernels::Problem problem = for_family(step, step.axes);
  problem.epilogue = epilogue_cost(step.fused);
  std::vector<Candidate> all;
  for (auto& [schedule, work] : kernels::on_gpu(*step.fused.family, problem, own))
    all.push_back({std::move(schedule), {work.cycles * kernels::cycles_per_ms / kernels::gpu_cycles_per_ms}});
  return all;
}

Schedule fitted(const Step& step, const Target& target, int64_t bytes) {
  if (step.fused.custom) return Shape();
  const kernels::Room room{target, bytes, step.arguments[0].storage->dtype, result_bytes(step.fused)};
  if (step.fused.family) return kernels::on_scratchpad(*step.fused.family, for_family(step, step.axes), room);
  return kernels::fit_rows(step.axes, room);
}

}  // namespace tegula::graph
