#include "frontends/onnx/program/types.hpp"

#include <algorithm>

#include "base/shape.hpp"

namespace tegula::onnx {

graph::Dims TensorType::shape() const {
  graph::Dims dims;
  for (const std::optional<graph::Dim>& extent : extents) dims.push_back(extent.value());
  return dims;
}

Type Type::opened_from(size_t symbol) const {
  const auto is_later = [&](const graph::Dim& mentioned) { return mentioned.symbol_index() >= symbol; };
  Type opened = *this;
  for (TensorType& each : opened.cases)
    for (std::optional<graph::Dim>& extent : each.extents)
      if (extent && std::ranges::any_of(extent->symbols(), is_later)) extent.reset();
  return opened;
}

Type Type::with_axis(int64_t axis, const std::optional<graph::Dim>& extent) const {
  Type wider;
  for (TensorType each : cases) {
    const int64_t rank = std::ssize(each.extents) + 1;
    if (rank > max_rank || axis < -rank || axis >= rank) continue;
    each.extents.insert(each.extents.begin() + (axis < 0 ? axis + rank : axis), extent);
    wider.cases.push_back(std::move(each));
  }
  return wider;
}

Type join(const Type& a, const Type& b) {
  if (a.is_sequence != b.is_sequence) fail(ErrorKind::file, "one value cannot be both a tensor and a sequence");
  Type both = a;
  for (const TensorType& added : b.cases) {
    const auto alike = std::ranges::find_if(
        both.cases, [&](const TensorType& each) { return each.dtype == added.dtype && each.rank() == added.rank(); });
    if (alike == both.cases.end()) {
      both.cases.push_back(added);
      continue;
    }
    for (size_t axis = 0; axis < added.rank(); ++axis)
      if (alike->extents[axis] != added.extents[axis]) alike->extents[axis].reset();
  }
  return both;
}

}  // namespace tegula::onnx
