// Split-K. A deep matmul with a small result, as a weight's gradient is, has too few tiles to go round. Its K is cut
// into parts, which become a batch of matmuls whose results are added.

#include "base/shape.hpp"
#include "graph/ops/tensor.hpp"
#include "graph/passes/rules.hpp"

namespace tegula::graph {
namespace {

constexpr double small_result = 1 << 17, deep = 4096, fewest_images = 8;
constexpr int64_t shortest_part = 512;

std::optional<Dim> length_of_part(Value a, Value b) {
  const Dim size = a->shape[0] * b->shape[1];
  const bool is_needed = !a->is_constant && !b->is_constant && size.is_constant() && size.estimate() <= small_result &&
                         b->shape[0].estimate() >= deep;
  if (!is_needed) return std::nullopt;
  // An image at a time can be read in place, whether its channels come first or last.
  const Dims& whole = b->op == Op::reshape ? b->operands[0]->shape : b->shape;
  if (!whole.empty() && whole[0].estimate() >= fewest_images)
    if (std::optional<Dim> each = exact_div(b->shape[0], whole[0]); each && each->estimate() >= shortest_part)
      return each;
  return even_part(b->shape[0], shortest_part, 4 * shortest_part);
}

// A GPU wants about a task for each multiprocessor, of which large ones have this many. Parts cost a further kernel, so
// the fewer multiprocessors would be idle without them, the deeper the matmul must be.
std::optional<Dim> length_of_part_on_gpu(Value a, Value b) {
  constexpr int64_t processors = 132, side = 128, few_rows = 32, few_tiles = 8, shortest = 256, aligned_run = 16;
  const std::optional<int64_t> rows = a->shape[0].constant(), depth = b->shape[0].constant(),
                               columns = b->shape[1].constant();
  if (!rows || !depth || !columns) return length_of_part(a, b);
  // Few rows get narrow tiles, each of which streams its share of `b` at twice the average rate.
  const int64_t tiles = tegula::ceil_div(*rows, side) * tegula::ceil_div(*columns, *rows <= few_rows ? few_rows : side);
  if (tiles == 0 || tiles > processors / 3 ||
      double(*depth) < (tiles <= few_tiles && *rows > few_rows ? deep / 2 : deep))
    return std::nullopt;
  for (int64_t parts = std::min(*depth / shortest, processors * 9 / 8 / tiles); parts > 1; --parts)
    if (*depth % (parts * aligned_run) == 0) return *depth / parts;
  return length_of_part(a, b);
}

Value split(Builder& builder, Value node, std::optional<Dim> (*length_for)(Value, Value)) {
  if (node->op != Op::dot || node->rank() != 2 || node->dtype != node->operands[0]->dtype) return nullptr;
  const ops::Tensor a(builder, node->operands[0]), b(builder, node->operands[1]);
  const std::optional<Dim> length = length_for(a.value(), b.value());
  if (!length) return nullptr;
  const Dims parts = {exact_div(b.extent(0), *length).value(), *length};
  const ops::Tensor left = a.moved(0, 1).regrouped(0, 1, parts).moved(1, 2), right = b.regrouped(0, 1, parts);
  const ops::Tensor sums(builder, builder.matmul(left.value(), right.value(), kernels::partial_type(node->dtype)));
  // The cast comes before the reshape, so that it joins the sum's kernel.
  return sums.reduce(Reduction::sum, {0}).cast(node->dtype).value();
}

}  // namespace

Value split_k(Builder& builder, Value node) { return split(builder, node, length_of_part); }

Value split_k_on_gpu(Builder& builder, Value node) { return split(builder, node, length_of_part_on_gpu); }

}  // namespace tegula::graph
