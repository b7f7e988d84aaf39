#include "graph/ops/rope.hpp"

namespace tegula::graph::ops {

Tensor rotated(Tensor x, Tensor cosines, Tensor sines, bool interleaved) {
  const Tensor rows = x.moved(1, 2);  // as they usually lie in memory
  const auto for_all_heads = [&](Tensor table) {
    Dims shape = table.regrouped(-1, 1, {1, cosines.extent(-1)}).shape();
    if (shape.size() < rows.rank()) shape.insert(shape.begin(), rows.rank() - shape.size(), 1);
    return table.reshape(shape);
  };
  return rope({.interleaved = interleaved}, rows, for_all_heads(cosines), for_all_heads(sines)).moved(2, 1);
}

// Spelling the op out checks its operands, and gives its result's shape. Nothing will read those nodes.
Tensor rope(const attr::Rope& form, Tensor x, Tensor cosines, Tensor sines) {
  const Dims shape = decompose_rope(form, x, cosines, sines).shape();
  return x.with(x.builder().composite(Op::rope, form, {x.value(), cosines.value(), sines.value()}, x.dtype(), shape));
}

Tensor decompose_rope(const attr::Rope& form, Tensor x, Tensor cosines, Tensor sines) {
  const Dim pairs = form.has_wide_tables ? floor_div(cosines.extent(-1), 2) : cosines.extent(-1);
  // The first element of each pair, or the second.
  const auto part = [&](Tensor all, int64_t which) {
    return form.interleaved ? all.slice(-1, which, pairs, 2) : all.slice(-1, which * pairs, pairs);
  };
  const Tensor real = part(x, 0).widened(), imaginary = part(x, 1).widened();
  const auto fitted = [&](Tensor table, int64_t which) {
    return (form.has_wide_tables ? part(table, which) : table).cast(real.dtype()).broadcast(real.shape());
  };
  std::vector<Tensor> parts = {(real * fitted(cosines, 0) - imaginary * fitted(sines, 0)).cast(x.dtype()),
                               (real * fitted(sines, 1) + imaginary * fitted(cosines, 1)).cast(x.dtype())};
  if (form.interleaved) {
    const size_t rank = x.rank() + 1;
    parts = {concatenate({parts[0].with_rank(rank), parts[1].with_rank(rank)}, -1).regrouped(-2, 2, {2 * pairs})};
  }
  parts.push_back(x.slice(-1, 2 * pairs, x.extent(-1) - 2 * pairs));
  return concatenate(parts, -1);
}

}  // namespace tegula::graph::ops
