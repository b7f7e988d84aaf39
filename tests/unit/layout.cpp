#include "graph/ir/layout.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "base/shape.hpp"

namespace tegula::graph {
namespace {

const Dim length = Dim::symbol(0, "n");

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
    const Dims shape = grouped({length, 1, 2, 2, 3});
    Order order = row_major(shape.size());
    if (trial % 4 != 0) std::ranges::shuffle(order, random);
    Layout layout = Layout::dense(shape, order);
    if (trial % 3 == 0) layout = layout.narrowed(0, shape[0] - 1, shape[0], -1);
    const std::optional<Layout> view = layout.reshaped(grouped(shape.size() > 2 ? shape : Dims{length, 2, 2, 3}));
    ASSERT_TRUE(view || !layout.is_dense());
    if (!view) continue;
    ++views;
    for (const int64_t extent : {1, 5}) ASSERT_EQ(offsets_of(*view, {extent}), offsets_of(layout, {extent}));
  }
  EXPECT_GT(views, 500);
}

}  // namespace
}  // namespace tegula::graph
