#include "planner/row_space.hpp"

#include <algorithm>

namespace tegula::graph {
namespace {

// An innermost axis shorter than this would leave most of a vector empty.
constexpr double short_axis = 8;

// A reduction follows its operands, which are larger than its results. Otherwise strided loads beat strided stores.
Order choose_order(const Step& step, bool reduces) {
  std::vector<Layout> loaded;
  std::vector<Layout> stored;
  for (const Instruction& instruction : step.fused.instructions) {
    if (instruction.kind == Instruction::Kind::load) loaded.push_back(step.arguments[instruction.argument - 1].layout);
    if (instruction.kind == Instruction::Kind::store) stored.push_back(step.arguments[instruction.argument - 1].layout);
  }
  const auto innermost_extent = [&](Order order) {
    std::erase_if(order, [&](int64_t axis) { return step.space[axis] == 1; });
    return order.empty() ? 1 : step.space[order.back()].estimate();
  };
  const Order of_loads = dominant_order(loaded, step.space.size());
  const Order of_stores = dominant_order(stored, step.space.size());
  return reduces || innermost_extent(of_stores) < std::min(short_axis, innermost_extent(of_loads)) ? of_loads
                                                                                                   : of_stores;
}

// A processor's vectors would be mostly empty along a last axis of a few channels. They can lie along the axis before
// it, if shuffles can part the channels of each argument: that is, if it has all of them interleaved, or none.
bool has_few_channels(const Dims& space, const std::vector<Layout>& layouts) {
  constexpr int64_t most_channels = 4, shortest_run = 32;
  const size_t rank = space.size();
  if (rank < 2 || space.back().constant().value_or(most_channels + 1) > most_channels ||
      space[rank - 2].estimate() < shortest_run)
    return false;
  return std::ranges::all_of(layouts, [&](const Layout& layout) {
    const Dim &along = layout.strides[rank - 2], &across = layout.strides.back();
    return along == 0 || along == 1 || (across == 1 && along == space.back());
  });
}

}  // namespace

Order dominant_order(const std::vector<Layout>& layouts, size_t rank) {
  const auto best =
      std::ranges::min_element(layouts, {}, [](const Layout& layout) { return std::ranges::count(layout.strides, 0); });
  return best == layouts.end() ? row_major(rank) : best->order();
}

void arrange_row_space(Step& step, const std::vector<int64_t>& reduced, bool is_on_cpu) {
  Dims space;
  std::vector<Layout> layouts;
  layouts.reserve(step.arguments.size());
  for (const Tensor& tensor : step.arguments) layouts.push_back({{}, {}, tensor.layout.offset});
  for (const int64_t axis : choose_order(step, !reduced.empty())) {
    const Dim& extent = step.space[axis];
    if (extent == 1) continue;
    const bool is_reduced = std::ranges::count(reduced, axis) > 0;
    bool merges = !space.empty() && step.axes.back().reduced == is_reduced;
    for (size_t index = 0; merges && index < layouts.size(); ++index)
      merges = layouts[index].strides.back() == step.arguments[index].layout.strides[axis] * extent;
    if (!merges) {
      space.emplace_back(1);
      step.axes.push_back({.reduced = is_reduced});
    }
    space.back() = space.back() * extent;
    for (size_t index = 0; index < layouts.size(); ++index) {
      Layout& layout = layouts[index];
      layout.shape.resize(space.size(), 1);
      layout.strides.resize(space.size());
      layout.shape.back() = layout.shape.back() * step.arguments[index].layout.shape[axis];
      layout.strides.back() = step.arguments[index].layout.strides[axis];
    }
  }
  if (space.empty()) {
    space = {1};
    step.axes.emplace_back();
    for (Layout& layout : layouts) layout = {{1}, {0}, layout.offset};
  }
  if (is_on_cpu && has_few_channels(space, layouts)) {
    const auto swap_last_two = [](auto& list) { std::swap(list.back(), list.end()[-2]); };
    swap_last_two(space);
    swap_last_two(step.axes);
    for (Layout& layout : layouts) {
      swap_last_two(layout.shape);
      swap_last_two(layout.strides);
    }
  }
  for (size_t axis = 0; axis < space.size(); ++axis) {
    step.axes[axis].fixed = space[axis].is_constant();
    step.axes[axis].crossed = axis + 1 < space.size() && std::ranges::any_of(layouts, [&](const Layout& layout) {
                                return layout.strides[axis] == 1 && layout.strides.back() != 0;
                              });
  }
  step.space = space;
  for (size_t index = 0; index < layouts.size(); ++index) step.arguments[index].layout = layouts[index];
}

}  // namespace tegula::graph
