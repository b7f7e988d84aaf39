// Split-K. A deep matmul with a small result, as a weight's gradient is, has too few tiles to go round. Its K is cut
// into parts, which become a batch of matmuls whose results are added.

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

}  // namespace

Value split_k(Builder& builder, Value node) {
  if (node->op != Op::dot || node->rank() != 2 || node->dtype != node->operands[0]->dtype) return nullptr;
  const ops::Tensor a(builder, node->operands[0]), b(builder, node->operands[1]);
  const std::optional<Dim> length = length_of_part(a.value(), b.value());
  if (!length) return nullptr;
  const Dims parts = {exact_div(b.extent(0), *length).value(), *length};
  const ops::Tensor left = a.moved(0, 1).regrouped(0, 1, parts).moved(1, 2), right = b.regrouped(0, 1, parts);
  const ops::Tensor sums(builder, builder.matmul(left.value(), right.value(), kernels::partial_type(node->dtype)));
  return sums.reduce(Reduction::sum, {0}, false).cast(node->dtype).value();
}

}  // namespace tegula::graph
