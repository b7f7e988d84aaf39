// nn.Linear keeps each column of its weights in one run. A matmul must turn such weights tile by tile, which with very
// few rows takes several times as long as reading them. So each result becomes a sum along a run instead.

#include "graph/passes/rules.hpp"

namespace tegula::graph {
namespace {

constexpr int64_t most_rows = 2;
// Fewer stay in a cache, where turning them costs little. A shorter run would spend its time on the sum across a
// vector.
constexpr int64_t fewest_weights = 1 << 16, shortest_run = 128;

}  // namespace

Value multiply_rows(Builder& builder, Value node) {
  if (node->op != Op::dot || !is_float(node->dtype)) return nullptr;
  const Value a = node->operands[0], b = node->operands[1];
  // Constant weights are turned once, when they are packed.
  if (b->op != Op::transpose || b->rank() != 2 || b->is_constant) return nullptr;
  const std::optional<int64_t> rows = product(std::span(a->shape).first(a->rank() - 1)).constant();
  const int64_t depth = b->shape[0].constant().value_or(0), columns = b->shape[1].constant().value_or(0);
  if (!rows || *rows > most_rows || depth < shortest_run || columns < fewest_weights / depth) return nullptr;
  // 16-bit weights are widened after the broadcast, so that the kernel does it, and no wide copy is stored.
  const ops::Tensor weights = ops::Tensor(builder, b->operands[0]).reshape({columns, 1, depth});
  const ops::Tensor products = weights.broadcast({columns, *rows, depth}).widened() *
                               ops::Tensor(builder, a).reshape({1, *rows, depth}).widened();
  return products.reduce(Reduction::sum, {2}, false).transpose({1, 0}).cast(node->dtype).value();
}

}  // namespace tegula::graph
