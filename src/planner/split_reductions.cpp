// The reductions fall into rounds, each of which needs the results of those before. A round becomes a step that reduces
// parts, and a small one that joins them and does all that follows for a row as a whole. Each step computes again the
// element-wise values that it needs, unless an earlier one has stored them.

#include "planner/split_reductions.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/shape.hpp"
#include "planner/placement.hpp"
#include "planner/row_space.hpp"

namespace tegula::graph {
namespace {

using Kind = Instruction::Kind;

// In elements.
constexpr double least_split = 1 << 17, most_results = 1 << 12, fewest_rows = 8;
// One block of threads takes about as long over this many as a further kernel does to start.
constexpr double least_split_on_gpu = 1 << 15;
// A GPU sums a few columns whole, in tiles that read only a little of each cache line.
constexpr double most_in_narrow_tiles = 1 << 19, longest_narrow_tile = 2048;
// A part that fits in a tile takes one pass for all its reductions.
constexpr double run_in_tile = 8192, rows_in_tile = 128;

// Copies the instructions that some values need into a new step.
class Extract {
 public:
  using View = std::function<Layout(const Layout&)>;

  Extract(const Step& whole, const std::map<size_t, Tensor>& reduced, Dims space, View view)
      : whole_(whole), reduced_(reduced), view_(std::move(view)) {
    step_ = {.fused = {.is_recomputed = true},
             .space = std::move(space),
             .condition = whole.condition,
             .origins = whole.origins};
  }

  size_t value(size_t index) {
    if (copies_.contains(index)) return copies_.at(index);
    Instruction copy = whole_.fused.instructions[index];
    if (reduced_.contains(index)) return copies_[index] = load(reduced_.at(index));
    if (copy.kind == Kind::load) return copies_[index] = load(whole_.arguments[copy.argument - 1]);
    for (size_t& operand : copy.operands) operand = value(operand);
    define(index, append(std::move(copy)));
    return copies_.at(index);
  }

  void define(size_t index, size_t made) { copies_[index] = is_stored_as_half(index) ? rounded(made) : made; }
  size_t append(Instruction instruction) { return graph::append(step_, std::move(instruction)); }
  size_t load(const Tensor& tensor) {
    Layout layout = view_(tensor.layout);
    layout.shape = step_.space;
    return append_access(step_, {tensor.storage, layout});
  }
  size_t load_as_it_is(const Tensor& tensor) { return append_access(step_, tensor); }
  void store(size_t made, const Tensor& tensor) { append_access(step_, tensor, {made}); }

  void finish(const std::vector<int64_t>& reduced_axes, std::vector<Step>& steps) {
    if (step_.arguments.empty()) return;
    arrange_row_space(step_, reduced_axes);
    note_repeats(step_);
    steps.push_back(std::move(step_));
  }

 private:
  bool is_stored_as_half(size_t index) const {
    return std::ranges::any_of(whole_.fused.instructions, [&](const Instruction& each) {
      return each.kind == Kind::store && each.operands[0] == index && is_half(each.dtype);
    });
  }
  // A kernel carries 16-bit floats as f32, unless it is told to round them.
  size_t rounded(size_t made) {
    return append({Kind::elementwise, step_.fused.instructions[made].dtype, {made}, ir::Opcode::cast});
  }

  const Step& whole_;
  const std::map<size_t, Tensor>& reduced_;
  View view_;
  Step step_;
  std::map<size_t, size_t> copies_;
};

// For each instruction, how many reductions lie on its longest path from the loads.
std::vector<int> rounds_of(const FusedOp& fused) {
  std::vector<int> rounds;
  for (const Instruction& instruction : fused.instructions) {
    int round = 0;
    for (const size_t operand : instruction.operands) round = std::max(round, rounds[operand]);
    rounds.push_back(round + (instruction.kind == Kind::reduce ? 1 : 0));
  }
  return rounds;
}

// For each instruction, whether it has one value for a whole row, which a store or the row's elements need.
std::vector<bool> results_for_rows(const Step& step) {
  const std::vector<Instruction>& all = step.fused.instructions;
  std::vector<bool> is_per_row, is_result(all.size());
  for (const Instruction& each : all) {
    bool own = each.kind == Kind::reduce ||
               std::ranges::all_of(each.operands, [&](size_t operand) -> bool { return is_per_row[operand]; });
    for (size_t axis = 0; axis < each.repeats.size(); ++axis) own &= each.repeats[axis] || !step.axes[axis].reduced;
    is_per_row.push_back(own);
    for (const size_t operand : each.operands)
      if (is_per_row[operand] && (!own || each.kind == Kind::store || each.kind == Kind::reduce))
        is_result[operand] = true;
  }
  return is_result;
}

// The leading reduced axes stop being reduced, but for a part of the last of them.
struct Cut {
  size_t axis;
  Dim parts, length;

  Dims replaced(Dims dims, const Dim& outer, const Dim& inner) const {
    dims[axis] = outer;
    dims.insert(dims.begin() + std::ssize(std::span(dims).first(axis + 1)), inner);
    return dims;
  }
  Layout of(const Layout& layout) const {
    const Dim& stride = layout.strides[axis];
    return {replaced(layout.shape, parts, length), replaced(layout.strides, stride * length, stride), layout.offset};
  }
};

std::optional<Cut> cut_for(const Step& step, const Dims& results, bool is_on_gpu) {
  const auto is_positional = [](const Instruction& each) {
    return each.kind == Kind::iota || (each.kind == Kind::reduce && each.reduction == Reduction::argmax);
  };
  // A batch of images gives a processor tasks enough, but not a GPU. So there the first reduced axis need not lead.
  const auto first = is_on_gpu ? std::ranges::find(step.axes, true, &kernels::RowAxis::reduced) : step.axes.begin();
  const auto skipped = static_cast<size_t>(first - step.axes.begin());
  const auto leading = static_cast<size_t>(
      std::ranges::find(first, step.axes.end(), false, &kernels::RowAxis::reduced) - step.axes.begin());
  if (leading == skipped || std::ssize(step.space) >= max_rank ||
      std::ranges::any_of(step.fused.instructions, is_positional))
    return std::nullopt;
  // Long runs along the last axis stream well enough, unless they are too few.
  const bool has_runs = step.axes.back().reduced;
  const double kept = product(results).estimate(), all = product(step.space).estimate();
  const double most_kept = has_runs ? fewest_rows : is_on_gpu ? 4 * most_results : most_results;
  if (all < (is_on_gpu ? least_split_on_gpu : least_split) || kept > most_kept) return std::nullopt;
  const bool suits_narrow_tiles = !has_runs && all <= most_in_narrow_tiles && all / kept <= longest_narrow_tile &&
                                  std::ranges::all_of(step.axes, &kernels::RowAxis::fixed);
  if (is_on_gpu && (all / kept <= 4 * rows_in_tile || suits_narrow_tiles)) return std::nullopt;
  const Dim& extent = step.space[leading - 1];
  const double behind = all / kept / product(std::span(step.space).subspan(skipped, leading - skipped)).estimate();
  const auto most = static_cast<int64_t>(std::ceil((has_runs ? run_in_tile : rows_in_tile) / behind));
  const std::optional<Dim> length = even_part(extent, tegula::ceil_div(most, 8), most);
  if (length) return Cut{leading - 1, exact_div(extent, *length).value(), *length};
  return leading - skipped > 1 ? std::optional(Cut{leading - 1, 1, extent}) : std::nullopt;
}

}  // namespace

std::vector<Step> split_reduction(Step step, bool is_on_gpu) {
  Dims results = step.space;
  for (size_t axis = 0; axis < step.axes.size(); ++axis)
    if (step.axes[axis].reduced) results[axis] = 1;
  const std::optional<Cut> cut = step.fused.anchor() ? std::nullopt : cut_for(step, results, is_on_gpu);
  if (!cut) return {std::move(step)};
  const Dims space = cut->replaced(step.space, cut->parts, cut->length);
  Dims partials = space;
  std::vector<int64_t> within, across;  // the reduced axes of that space
  for (size_t axis = 0; axis < space.size(); ++axis) {
    if (!step.axes[axis > cut->axis ? axis - 1 : axis].reduced) continue;
    (axis > cut->axis ? within : across).push_back(static_cast<int64_t>(axis));
    if (axis > cut->axis) partials[axis] = 1;
  }
  const auto same = [](const Layout& layout) { return layout; };
  const auto in_parts = [&](const Layout& layout) { return cut->of(layout); };

  const std::vector<Instruction>& instructions = step.fused.instructions;
  const std::vector<int> rounds = rounds_of(step.fused);
  const int last_round = std::ranges::max(rounds);
  std::vector<bool> is_kept = results_for_rows(step);
  // What a later round's rows need of an earlier one's.
  for (size_t index = 0; index < instructions.size(); ++index)
    if (instructions[index].kind == Kind::reduce && rounds[index] < last_round) is_kept[index] = true;
  const auto is_whole_store = [&](const Instruction& each) {
    return each.kind == Kind::store && step.arguments[each.argument - 1].layout.shape == step.space;
  };
  std::vector<Step> steps;
  std::map<size_t, Tensor> reduced;
  for (int round = 1; round <= last_round; ++round) {
    Extract partial(step, reduced, space, in_parts);
    Extract joining(step, reduced, partials, in_parts);
    std::map<size_t, Tensor> made;
    for (size_t index = 0; index < instructions.size(); ++index) {
      Instruction reduction = instructions[index];
      if (is_whole_store(reduction) && rounds[index] == round - 1) {
        const Tensor& target = step.arguments[reduction.argument - 1];
        partial.store(partial.value(reduction.operands[0]), {target.storage, in_parts(target.layout)});
        made[reduction.operands[0]] = target;  // later steps load it
      }
      if (reduction.kind != Kind::reduce || rounds[index] != round) continue;
      const DType type = reduction.dtype = kernels::partial_type(reduction.dtype);
      const Tensor sums = fresh_tensor(type, partials, row_major(partials.size()), false);
      reduction.operands = {partial.value(reduction.operands[0])};
      partial.store(partial.append(reduction), sums);
      reduction.operands = {joining.load_as_it_is(sums)};
      joining.define(index, joining.append(reduction));
    }
    for (size_t index = 0; index < instructions.size(); ++index) {
      if (rounds[index] != round || !is_kept[index]) continue;
      const auto store = std::ranges::find_if(instructions, [&](const Instruction& each) {
        return each.kind == Kind::store && each.operands[0] == index && !is_whole_store(each);
      });
      made[index] = store != instructions.end()
                        ? step.arguments[store->argument - 1]
                        : fresh_tensor(instructions[index].dtype, results, row_major(results.size()), false);
      Layout result = made[index].layout;
      result.shape = cut->replaced(result.shape, 1, 1);
      result.strides = cut->replaced(result.strides, 0, 0);
      joining.store(joining.value(index), {made[index].storage, result});
    }
    partial.finish(within, steps);
    joining.finish(across, steps);
    // The parts may be so many that joining them is a long reduction too.
    if (is_on_gpu && 2 * product(partials).estimate() <= product(space).estimate()) {
      Step last = std::move(steps.back());
      steps.pop_back();
      std::ranges::move(split_reduction(std::move(last), true), std::back_inserter(steps));
    }
    reduced.merge(made);
  }
  Extract per_row(step, reduced, results, same), per_element(step, reduced, step.space, same);
  for (const Instruction& store : instructions) {
    if (store.kind != Kind::store || reduced.contains(store.operands[0])) continue;
    Extract& last = is_whole_store(store) ? per_element : per_row;
    last.store(last.value(store.operands[0]), step.arguments[store.argument - 1]);
  }
  per_row.finish({}, steps);
  per_element.finish({}, steps);
  return steps;
}

}  // namespace tegula::graph
