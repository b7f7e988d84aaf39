// Two steps can share a loop nest if a task that makes some rows of the first has all that the second needs for the
// same rows. What passes between them then stays in that task's scratch, and so in its core's cache.
//
// The steps' spaces seldom have equal shapes, so the work is in three parts:
//
// 1. Find leading axes, ending in the rows, that every space can be reshaped to start with. Among images those are the
//    image and its rows.
// 2. Give each step that shape, and with it each of its tensors. That fails where strides cannot express it.
// 3. Check that whatever reads a result of the nest reads the rows that were written. The one exception is a single
//    window, which reads a few rows more. The stages before it then run ahead by that many.
//
// The first check that fails gives the obstacle, which `tegula explain` shows.

#include "schedule/merge.hpp"

#include <algorithm>

#include "base/shape.hpp"

namespace tegula::graph {
namespace {

using kernels::Nest;
using Part = Nest::Part;
using Obstacle = std::string_view;

constexpr Obstacle other_rows = "they do not share their rows";

Shape numbers(const Dims& dims) { return evaluate(dims, {}); }
bool may_be_empty(const Dim& extent) { return extent.bounds().low < 1; }
int64_t most(const Dim& extent) {
  return static_cast<int64_t>(std::min<double>(extent.bounds().high, Dim::symbol_limit));
}

// For a divisor that is not 0.
std::optional<Dim> divided(const Dim& a, const Dim& b) {
  if (!a.is_constant() || !b.is_constant()) return exact_div(a, b);
  return *a.constant() % *b.constant() == 0 ? std::optional(Dim(*a.constant() / *b.constant())) : std::nullopt;
}

bool has_window(const Step& step) { return step.fused.anchor() == Op::convolution || step.fused.anchor() == Op::pool; }
bool reduces(const Step& step) { return std::ranges::any_of(step.axes, &kernels::RowAxis::reduced); }

bool is_written_in(std::span<const Step> steps, const Tensor& tensor) {
  for (const Step& step : steps)
    for (size_t index = 0; index < step.arguments.size(); ++index)
      if (step.writes(index) && step.arguments[index].storage == tensor.storage) return true;
  return false;
}

// The coarsest leading axes that those of every step can be split into. The last of them is the rows. Empty if there
// are none.
Dims common_axes(std::span<const Step> steps) {
  const auto anchor = std::ranges::find_if(steps, [](const Step& step) { return step.fused.anchor().has_value(); });
  const std::span<const Dim> space = anchor->space;
  const Dim all = product(space.first(space.size() - 1)), batch = product(space.first(space.size() - 2));
  Dims cuts = {1, batch};
  for (const Step& step : steps) {
    Dim cut = 1;
    for (const Dim& extent : step.space)
      if ((cut = cut * extent).estimate() < all.estimate()) cuts.push_back(cut);
  }
  std::ranges::sort(cuts, {}, &Dim::estimate);
  Dims axes;
  Dim covered = 1;
  for (const Dim& cut : cuts) {
    const std::optional<Dim> extent = divided(cut, covered);
    if (!extent || !divided(all, cut) || (anchor->is_batched() && !divided(batch, cut))) return {};
    if (extent != 1) axes.push_back(*extent);
    covered = cut;
  }
  axes.push_back(divided(all, covered).value());
  return axes;
}

class Merger {
 public:
  explicit Merger(std::span<const Step> steps) : steps_(steps) {}

  Merged merge() && {
    merged_.obstacle = find_window();
    for (size_t index = 0; merged_.obstacle.empty() && index < steps_.size(); ++index)
      merged_.obstacle = add_stage(index);
    for (size_t index = 0; merged_.obstacle.empty() && index < steps_.size(); ++index) merged_.obstacle = link(index);
    if (merged_.obstacle.empty()) merged_.obstacle = finish_window();
    for (Step& stage : merged_.stages) note_repeats(stage);
    return std::move(merged_);
  }

 private:
  Nest& nest() { return merged_.nest; }

  // Also settles the leading axes before and after it.
  Obstacle find_window() {
    if (std::ranges::none_of(steps_, [](const Step& step) { return step.fused.anchor().has_value(); }))
      return "neither has an anchor";
    for (size_t index = 0; index < steps_.size(); ++index) {
      const Step& step = steps_[index];
      if (std::ranges::any_of(step.space, may_be_empty)) return "one of them is empty";
      if (!has_window(step)) continue;
      // A nest's scratch has room for a whole vector in each pixel.
      if (step.fused.anchor() == Op::pool && step.space.back() == 1)
        return "a pool of planes has its vectors along the rows";
      if (!step.axes[1].fixed || !step.axes[2].fixed || !constants(step.pads) ||
          !constants(std::span(step.arguments[0].layout.shape).subspan(1, 2)))
        return "the image's size varies";
      if (is_written_in(steps_.first(index), step.arguments[0])) {
        if (nest().window) return "a nest moves only one window over its own results";
        if (step.fused.window().reach(0) < step.fused.window().stride[0] || numbers(step.pads)[1] < 0)
          return "the window skips part of its operand";
        nest().window = {.stage = index};
        before_ = step.arguments[0].layout.shape;
        before_.pop_back();
      } else if (nest().images) {
        continue;
      }
      nest().images = true;
      after_.assign(step.space.begin(), step.space.end() - 1);
    }
    if (!nest().images) after_ = common_axes(steps_);
    nest().outer = nest().images ? 1 : static_cast<int>(after_.size()) - 1;
    return after_.empty() || after_.size() >= max_rank ? other_rows : "";
  }

  Obstacle add_stage(size_t index) {
    const Step& step = steps_[index];
    const Dims& leading = nest().runs_ahead(index) ? before_ : after_;
    const auto with = [&](const Dim& last) {
      Dims shape = leading;
      shape.push_back(last);
      return shape;
    };
    const std::optional<Dim> columns = divided(product(step.space), product(leading));
    const bool keeps_last = step.fused.anchor() || reduces(step);
    if (!columns || (keeps_last && step.space.back() != columns)) return other_rows;
    if (std::ranges::count(step.fused.instructions, Instruction::Kind::iota, &Instruction::kind) > 0) return other_rows;
    if (std::any_of(step.axes.begin(), step.axes.end() - 1, std::mem_fn(&kernels::RowAxis::reduced)))
      return "a reduction crosses the rows";

    Step& stage = merged_.stages.emplace_back(step);
    stage.space = with(*columns);
    stage.axes.assign(leading.size(), {});
    stage.axes.push_back(
        {.fixed = step.axes.back().fixed || (!keeps_last && rows_have_fixed_length()), .reduced = reduces(step)});
    for (size_t axis = 0; axis < stage.axes.size(); ++axis) stage.axes[axis].extent = most(stage.space[axis]);
    Nest::Stage& seen = nest().stages.emplace_back(Nest::Stage{std::vector<Nest::Argument>(1 + step.arguments.size())});

    for (const Instruction& access : step.fused.instructions) {
      if (access.argument == 0) continue;
      Layout& layout = stage.arguments[access.argument - 1].layout;
      if (access.kind == Instruction::Kind::store && layout.shape != step.space) return "it stores a reduction";
      layout.shape = step.space;
      if (!reshape(layout, stage.space)) return other_rows;
    }
    if (has_window(step)) {
      seen.arguments[1] = {.part = Part::batch, .padded = true};
      if (step.fused.anchor() == Op::convolution) seen.arguments[2].part = Part::whole;
      seen.pad = {numbers(step.pads)[0], numbers(step.pads)[1]};
      seen.stride = step.fused.window().stride[0];
      return stage.space == step.space ? "" : other_rows;
    }
    if (!step.fused.anchor()) return "";

    Layout &a = stage.arguments[0].layout, &b = stage.arguments[1].layout;
    const Dim depth = a.shape.back();
    if (may_be_empty(depth) || !reshape(a, with(depth))) return other_rows;
    seen.arguments[1].padded = true;
    seen.arguments[2].part = b.rank() == 2 ? Part::whole : Part::batch;
    if (const auto* scaled = std::get_if<kernels::BlockScaledMatmul>(&step.fused.family.value()))
      return add_quantised_weights(*scaled, stage, seen);
    if (nest().images) {
      // Between convolutions, a product is one with a single tap.
      if (b.rank() != 2 || !stage.arguments[1].is_packed()) return "its weights are not constant";
      if (!depth.is_constant() || !columns->is_constant()) return other_rows;
      stage.fused.family = kernels::Convolution{.inputs = most(depth), .outputs = most(*columns)};
      return "";
    }
    if (b.rank() == 2) return "";
    Dims batched = stage.space;
    batched[nest().outer] = depth;
    if (stage.arguments[1].is_packed()) return batched == b.shape ? "" : other_rows;
    return product(batched) == product(b.shape) && reshape(b, batched) ? "" : other_rows;
  }

  // Each task sees all the weights, and the scales of its own rows.
  Obstacle add_quantised_weights(const kernels::BlockScaledMatmul& family, Step& stage, Nest::Stage& seen) {
    if (nest().images) return other_rows;
    const size_t end = family.operand_count() - (family.takes_bytes ? 1 : 0);
    for (size_t index = 1; index < end; ++index) {
      if (stage.arguments[index].storage->kind != Storage::Kind::constant) return "its weights are not constant";
      seen.arguments[index + 1].part = Part::whole;
    }
    if (!family.takes_bytes) return "";
    Layout& scales = stage.arguments[end].layout;
    Dims shape = stage.space;
    shape.back() = scales.shape.back();
    return reshape(scales, shape) ? "" : other_rows;
  }

  bool rows_have_fixed_length() const {
    return std::ranges::all_of(steps_, [](const Step& step) { return !step.fused.anchor() || step.axes.back().fixed; });
  }

  static bool reshape(Layout& layout, const Dims& shape) {
    const std::optional<Layout> reshaped = layout.reshaped(shape);
    if (reshaped) layout = *reshaped;
    return reshaped.has_value();
  }

  // Checks the readers of all that a stage writes, and moves it to a scratch if they are its only ones.
  Obstacle link(size_t maker) {
    const std::vector<Step>& stages = merged_.stages;
    for (size_t made = 0; made < stages[maker].arguments.size(); ++made) {
      if (!stages[maker].writes(made)) continue;
      const Tensor& result = stages[maker].arguments[made];
      std::vector<std::pair<size_t, size_t>> accesses = {{maker, made}};
      bool are_alike = true;
      for (size_t stage = maker + 1; stage < stages.size(); ++stage)
        for (size_t index = 0; index < stages[stage].arguments.size(); ++index) {
          const Tensor& read = stages[stage].arguments[index];
          if (read.storage != result.storage || stages[stage].writes(index)) continue;
          if (const Obstacle why = check_reader(maker, result.layout, stage, index); !why.empty()) return why;
          are_alike &= aligned(read.layout) == aligned(result.layout);
          accesses.emplace_back(stage, index);
        }
      if (are_alike && result.storage->kind == Storage::Kind::arena && result.storage->accesses == accesses.size())
        add_scratch(accesses);
      else if (nest().runs_ahead(maker)) return "what the window reads is also needed elsewhere";
    }
    return "";
  }

  static Layout aligned(const Layout& layout) { return layout.reshaped(layout.shape).value(); }

  Obstacle check_reader(size_t maker, const Layout& made, size_t stage, size_t index) {
    const bool is_window = nest().window && nest().window->stage == stage && index == 0;
    const Step& reader = steps_[stage];
    if (reader.fused.anchor() &&
        (index == 1 ? reader.fused.anchor() != Op::pool : index == 0 && has_window(reader) && !is_window))
      return "each task would need all of that result";
    if (nest().runs_ahead(maker) && !nest().runs_ahead(stage) && !is_window)
      return "what the window reads is also needed elsewhere";
    // The same rows, or a part of each.
    Layout read = aligned(merged_.stages[stage].arguments[index].layout);
    const Layout whole = aligned(made);
    const Dim skipped = read.offset - whole.offset;
    if (whole.strides.back() == 1 && less(skipped, 0) == 0 &&
        less(whole.shape.back(), skipped + read.shape.back()) == 0) {
      read.offset = whole.offset;
      read.shape.back() = whole.shape.back();
    }
    return read == whole ? "" : "it reads the result in another order";
  }

  void add_scratch(const std::vector<std::pair<size_t, size_t>>& accesses) {
    const Step& maker = merged_.stages[accesses[0].first];
    Shape row = numbers({maker.space.begin() + nest().outer + 1, maker.space.end() - 1});
    row.push_back(kernels::size_class(maker.axes.back()));
    for (const auto& [stage, index] : accesses) {
      Nest::Argument& argument = nest().stages[stage].arguments[index + 1];
      argument.part = Part::scratch;
      argument.scratch = nest().scratches.size();
    }
    nest().scratches.push_back({maker.arguments[accesses[0].second].storage->dtype, accesses[0].first, row});
  }

  Obstacle finish_window() {
    if (!nest().window) return "";
    Nest::Window& window = *nest().window;
    const Step& stage = merged_.stages[window.stage];
    const kernels::Convolution moves = stage.fused.window();
    const int64_t left = nest().stages[window.stage].pad[1];
    window.scratch = nest().stages[window.stage].arguments[1].scratch;
    window.reach = moves.reach(0);
    window.width = std::max(left + most(before_[2]), (most(after_[2]) - 1) * moves.stride[1] + moves.reach(1));
    const auto* pool = std::get_if<kernels::Pool>(&stage.fused.family.value());
    window.border = pool != nullptr ? pool->reduction : Reduction::sum;
    // Its patches would move with the bands, and round differently.
    for (const Step& ahead : steps_.first(window.stage))
      if (ahead.fused.window().winograd != 0) return "Winograd's patches do not line up with the window";
    return "";
  }

  // For the axes that the stage's template sees.
  void note_repeats(Step& stage) {
    const size_t first = nest().images ? 0 : nest().outer;
    for (Instruction& access : stage.fused.instructions) {
      if (access.argument == 0 || !merged_.obstacle.empty()) continue;
      Layout& layout = stage.arguments[access.argument - 1].layout;
      Part& part = nest().stages[&stage - merged_.stages.data()].arguments[access.argument].part;
      access.repeats.assign(layout.rank() - first, false);
      if (access.kind == Instruction::Kind::store || part == Part::scratch) continue;
      for (size_t axis = nest().outer; axis < layout.rank(); ++axis) {
        if (layout.strides[axis] != 0) continue;
        access.repeats[axis - first] = true;
        layout.shape[axis] = 1;
        if (std::cmp_equal(axis, nest().outer)) part = Part::batch;
      }
    }
  }

  std::span<const Step> steps_;
  Merged merged_;
  Dims before_, after_;  // the leading axes of the stages that run ahead of a window, and of the others
};

}  // namespace

bool Merged::holds_scores() const {
  const auto is_product_of_activations = [](const Step& stage) {
    return stage.fused.anchor() == Op::matmul && stage.arguments[1].storage->kind != Storage::Kind::constant;
  };
  return is_product_of_activations(stages.front()) && is_product_of_activations(stages.back()) &&
         std::ranges::any_of(stages, reduces) && !nest.scratches.empty();
}

Merged merge(std::span<const Step> steps) { return Merger(steps).merge(); }

}  // namespace tegula::graph
