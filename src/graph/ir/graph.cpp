#include "graph/ir/graph.hpp"

#include <algorithm>

namespace tegula::graph {
namespace {

constexpr int any = OpInfo::any;
constexpr OpInfo table[] = {
#define TEGULA_GRAPH_OP(name, kind, operands, blank) \
  {#name, OpKind::kind, operands, []() -> Attributes { return blank; }},
#include "graph/ir/ops.def"
};

constexpr Op never_constant[] = {Op::input, Op::blank, Op::call, Op::extend, Op::loop};

bool mentions_a_symbol(const Attributes& attributes) {
  bool found = false;
  for_each_field(attributes, [&]<class Field>(std::string_view /*name*/, const Field& field) {
    if constexpr (std::same_as<Field, Dim>) found |= !field.is_constant();
    else if constexpr (std::same_as<Field, Dims>) found |= !std::ranges::all_of(field, &Dim::is_constant);
  });
  return found;
}

}  // namespace

std::span<const OpInfo> op_table() { return table; }

Op op_of(const kernels::Family& family) {
  return static_cast<Op>(std::size(table) - std::variant_size_v<kernels::Family> + family.index());
}

kernels::Traits Node::traits() const { return is_anchor() ? traits_of(as<attr::Anchor>().family) : kernels::Traits{}; }

bool Node::is(ir::Opcode code) const {
  const auto* own = std::get_if<attr::Elementwise>(&attributes);
  return own != nullptr && own->code == code && !own->custom;
}

std::vector<WindowAxis> axes_of(const attr::Window& window, std::span<const Dim> extents) {
  std::vector<WindowAxis> axes;
  for (size_t axis = 0; axis < extents.size(); ++axis)
    axes.push_back(
        {window.sizes[axis], window.strides[axis], window.dilations[axis], window.pads[axis], extents[axis]});
  return axes;
}

Node* Graph::append(std::unique_ptr<Node> node) {
  node->id = nodes.size();
  node->is_constant = std::ranges::count(never_constant, node->op) == 0 &&
                      std::ranges::all_of(node->operands, &Node::is_constant) &&
                      std::ranges::all_of(node->shape, &Dim::is_constant) && !mentions_a_symbol(node->attributes);
  return nodes.emplace_back(std::move(node)).get();
}

Value root_of(Value value) {
  while (value->is_view()) value = value->operands[0];
  return value;
}

std::optional<Word> uniform_value(Value value) {
  value = root_of(value);
  if (value->op != Op::known || value->elements().empty()) return std::nullopt;
  const Dims& elements = value->elements();
  return std::ranges::count(elements, elements[0]) == std::ssize(elements) ? elements[0].constant() : std::nullopt;
}

std::optional<double> uniform_number(Value value) {
  const std::optional<Word> word = uniform_value(value);
  if (!word) return std::nullopt;
  return is_float(value->dtype) ? to_double(*word) : static_cast<double>(*word);
}

}  // namespace tegula::graph
