// Operators that put elements where indices say.

#include "frontends/onnx/operators.hpp"
#include "frontends/onnx/operators/formulas.hpp"

namespace tegula::onnx::operators {
namespace {

std::optional<Reduction> reduction_of(const Node& node) {
  const std::string_view name = node.choice("reduction", {"none", "add", "mul", "max", "min"});
  if (name == "none") return std::nullopt;
  if (name == "add" || name == "mul") return name == "add" ? Reduction::sum : Reduction::product;
  return name == "max" ? Reduction::max : Reduction::min;
}

}  // namespace

Results ScatterElements(Node& node) {
  const Tensor data = node.input(0);
  return scatter_points(data, points_along(data, indices_of(node, 1), node.integer("axis", 0)), node.input(2),
                        reduction_of(node));
}

Results Scatter(Node& node) { return ScatterElements(node); }

Results ScatterND(Node& node) {
  const Tensor data = node.input(0);
  return scatter_points(data, listed_points(node, data, indices_of(node, 1), 0), node.input(2), reduction_of(node));
}

Results TensorScatter(Node& node) {
  const Tensor cache = node.input(0), update = node.input(1);
  const int64_t axis = static_cast<int64_t>(cache.axis(node.integer("axis", -2)));
  expect(axis > 0 && update.rank() == cache.rank(), "the cache {} cannot take {} along axis {}",
         graph::dims_text(cache.shape()), graph::dims_text(update.shape()), axis);
  Tensor position = node.iota(update.extent(axis)).regrouped(0, 0, {1});
  if (node.optional_input(2))
    position = position + shaped(indices_of(node, 2), {cache.extent(0)}, "'write_indices'").with_rank(2);
  const Tensor room = node.index(cache.extent(axis));
  const bool is_circular = node.choice("mode", {"linear", "circular"}) == "circular";
  position = is_circular ? position % room : select(position < 0, room, position);
  return cache.scatter_each(position, update, axis);
}

}  // namespace tegula::onnx::operators
