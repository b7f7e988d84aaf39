// A convolution whose windows tile the image, as a vision transformer's first one does, is a matmul of the patches. If
// the image has too few channels for a GPU to fetch them in runs, one copy that lists each patch's pixels pays.

#include "graph/ops/windows.hpp"
#include "graph/passes/rules.hpp"

namespace tegula::graph {

Value patches_to_matmul(Builder& builder, Value node) {
  if (node->op != Op::conv_nchw || node->rank() != 4) return nullptr;
  const auto& [window, groups] = node->as<attr::ConvNchw>();
  const ops::Tensor x(builder, node->operands[0]), weights(builder, node->operands[1]);
  const int64_t channels = weights.extent(1).evaluate({});
  if (groups != 1 || !kernels::Convolution{.inputs = channels}.lists_taps()) return nullptr;

  ops::Tensor patches = x.moved(1, 3);
  for (const int axis : {1, 0}) {
    const int64_t size = window.sizes[axis];
    const Dim& count = node->shape[2 + axis];
    if (window.strides[axis] != size || window.dilations[axis] != 1 || window.pads[axis] != 0 ||
        less(x.extent(2 + axis), count * size) != 0)
      return nullptr;
    patches = patches.slice(1 + axis, 0, count * size).regrouped(1 + axis, 1, {count, size});
  }
  const Dim depth = channels * window.sizes[0] * window.sizes[1];
  const ops::Tensor rows = patches.moved(2, 3).regrouped(3, 3, {depth});
  const ops::Tensor columns = weights.moved(1, 3).regrouped(1, 3, {depth}).moved(0, 1);
  return x.with(builder.matmul(rows.value(), columns.value(), node->dtype)).moved(3, 1).value();
}

}  // namespace tegula::graph
