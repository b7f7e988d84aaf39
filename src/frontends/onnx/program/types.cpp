#include "frontends/onnx/program/types.hpp"

#include <algorithm>

namespace tegula::onnx {

Type Type::seen(const host::Observation& observation) {
  if (observation.is_sequence) return {Kind::mixed_sequence};
  return {Kind::tensor, observation.dtype, Extents(observation.shape.size())};
}

graph::Dims Type::shape() const {
  graph::Dims dims;
  for (const std::optional<graph::Dim>& extent : extents) dims.push_back(extent.value());
  return dims;
}

Type Type::as_sequence() const { return {Kind::sequence, dtype, extents}; }

Type Type::item() const { return kind == Kind::sequence ? Type{Kind::tensor, dtype, extents} : Type(); }

Type Type::opened_from(size_t symbol) const {
  const auto is_later = [&](const graph::Dim& mentioned) { return mentioned.symbol_index() >= symbol; };
  Type opened = *this;
  for (std::optional<graph::Dim>& extent : opened.extents)
    if (extent && std::ranges::any_of(extent->symbols(), is_later)) extent.reset();
  return opened;
}

Type join(const Type& a, const Type& b) {
  using Kind = Type::Kind;
  if (a.is_unknown() || b.is_unknown() || a.is_tensor() != b.is_tensor()) return {};
  if (a.kind == Kind::empty_sequence || b.kind == Kind::empty_sequence) return a.kind == Kind::empty_sequence ? b : a;
  if (a.kind != b.kind || a.dtype != b.dtype || a.extents.size() != b.extents.size())
    return {a.is_tensor() ? Kind::unknown : Kind::mixed_sequence};
  Type both = a;
  for (size_t axis = 0; axis < both.extents.size(); ++axis)
    if (a.extents[axis] != b.extents[axis]) both.extents[axis].reset();
  return both;
}

}  // namespace tegula::onnx
