#include "graph/layout.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "base/shape.hpp"
#include "graph/plan.hpp"

namespace tegula::graph {
namespace {

const Dim n = Dim::symbol(0, "n");

// Where each element lies, in row-major order.
Shape offsets_of(const Layout& layout, const Shape& symbols) {
  const Shape shape = evaluate(layout.shape, symbols);
  const Shape strides = evaluate(layout.strides, symbols);
  Shape offsets;
  Shape index(shape.size());
  do {
    offsets.push_back(std::inner_product(index.begin(), index.end(), strides.begin(), layout.offset.evaluate(symbols)));
  } while (tegula::next_index(index, shape));
  return offsets;
}

TEST(Layout, AReshapeThatIsAViewKeepsEveryElement) {
  std::mt19937 random(1);
  const auto grouped = [&](Dims factors) {
    std::ranges::shuffle(factors, random);
    Dims shape;
    for (const Dim& factor : factors)
      if (shape.empty() || random() % 3 != 0) shape.push_back(factor);
      else shape.back() = shape.back() * factor;
    return shape;
  };
  int views = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    const Dims shape = grouped({n, 1, 2, 2, 3});
    Order order = row_major(shape.size());
    if (trial % 4 != 0) std::ranges::shuffle(order, random);
    Layout layout = Layout::dense(shape, order);
    if (trial % 3 == 0) layout = layout.narrowed(0, shape[0] - 1, shape[0], -1);
    const std::optional<Layout> view = layout.reshaped(grouped(shape.size() > 2 ? shape : Dims{n, 2, 2, 3}));
    ASSERT_TRUE(view || !layout.is_dense());
    if (!view) continue;
    ++views;
    for (const int64_t extent : {1, 5}) ASSERT_EQ(offsets_of(*view, {extent}), offsets_of(layout, {extent}));
  }
  EXPECT_GT(views, 500);
}

TEST(Arena, LiveTensorsNeverOverlap) {
  std::mt19937 random(2);
  for (int trial = 0; trial < 50; ++trial) {
    std::vector<Step> steps(30);
    std::vector<Tensor> tensors;
    std::vector<size_t> last_steps;
    for (size_t step = 0; step < steps.size(); ++step) {
      const Dim sizes[] = {4, 100, n, 7 * n, n * n};
      tensors.push_back({std::make_shared<Storage>(Storage{.kind = Storage::Kind::arena}), {}});
      tensors.back().storage->bytes = sizes[random() % std::size(sizes)];
      last_steps.push_back(std::min<size_t>(step + 1 + random() % 6, steps.size() - 1));
      steps[step].arguments.push_back(tensors.back());
      steps[last_steps.back()].arguments.push_back(tensors.back());
    }
    const Dim total = plan_arena(steps);
    for (const Shape& symbols : {Shape{0}, Shape{3}, Shape{1000}}) {
      const auto start = [&](size_t index) { return tensors[index].storage->start.evaluate(symbols); };
      const auto end = [&](size_t index) { return start(index) + tensors[index].storage->bytes.evaluate(symbols); };
      for (size_t first = 0; first < tensors.size(); ++first) {
        ASSERT_EQ(start(first) % 64, 0);
        ASSERT_LE(end(first), total.evaluate(symbols));
        for (size_t second = first + 1; second <= last_steps[first]; ++second)
          ASSERT_TRUE(end(first) <= start(second) || end(second) <= start(first));
      }
    }
  }
}

TEST(Arena, AChainNeedsTwoSlots) {
  std::vector<Step> steps(20);
  for (size_t step = 0; step + 1 < steps.size(); ++step) {
    const Tensor tensor{std::make_shared<Storage>(Storage{.kind = Storage::Kind::arena, .bytes = 64 * n}), {}};
    steps[step].arguments.push_back(tensor);
    steps[step + 1].arguments.push_back(tensor);
  }
  EXPECT_EQ(plan_arena(steps).text(), "128*n");
}

}  // namespace
}  // namespace tegula::graph
