#include "graph/ir/verifier.hpp"

#include "graph/ir/regions.hpp"

#include <algorithm>
#include <numeric>

#include "base/error.hpp"
#include "base/shape.hpp"

namespace tegula::graph {
namespace {

// What an op needs and does not have. Empty if nothing.
using Need = std::string_view;

bool may_be_equal(const Dim& a, const Dim& b) { return !a.is_constant() || !b.is_constant() || a == b; }
bool is_axis(int64_t axis, const Node& node) { return axis >= 0 && std::cmp_less(axis, node.rank()); }
bool all_have_type(std::span<const Value> values, DType type) {
  return std::ranges::all_of(values, [&](Value value) { return value->dtype == type; });
}
bool all_have_rank(std::span<const Value> values, size_t rank) {
  return std::ranges::all_of(values, [&](Value value) { return value->rank() == rank; });
}

Need elementwise_need(const Node& node) {
  const auto& [code, custom, is_loose] = node.as<attr::Elementwise>();
  if (node.operands.empty() || (!custom && std::ssize(node.operands) != ir::info(code).operands))
    return "another number of operands";
  if (std::ranges::any_of(node.operands, [&](Value operand) { return operand->shape != node.shape; }))
    return "operands of the result's shape";
  if (custom || code == ir::Opcode::cast) return "";
  const DType type = node.operands.back()->dtype;
  const bool selects = code == ir::Opcode::select, compares = code >= ir::Opcode::eq && code <= ir::Opcode::le;
  const bool fits = ir::allows(ir::info(code).types, type) && node.dtype == (compares ? boolean : type) &&
                    all_have_type(std::span(node.operands).subspan(selects ? 1 : 0), type) &&
                    (!selects || node.operands[0]->dtype == boolean);
  return fits ? "" : "other types";
}

Need reduce_need(const Node& node) {
  const auto& [reduction, axes] = node.as<attr::Reduce>();
  Dims shape = node.operands[0]->shape;
  for (const int64_t axis : axes) {
    if (!is_axis(axis, *node.operands[0])) return "axes that its operand has";
    shape[axis] = 1;
  }
  const DType type = reduction == Reduction::argmax ? i64 : node.operands[0]->dtype;
  return shape == node.shape && type == node.dtype ? "" : "a result like its operand, with extent 1 along its axes";
}

Need view_need(const Node& node) {
  const Value x = node.operands[0];
  if (x->dtype != node.dtype) return "its operand's type";
  if (node.op == Op::reshape)
    return may_be_equal(product(x->shape), product(node.shape)) ? "" : "as many elements as its operand";
  if (node.op == Op::unfold) {
    const int64_t step = node.as<attr::Unfold>().step;
    const bool fits = x->rank() > 0 && node.rank() == x->rank() + 1 && step > 0 &&
                      std::equal(x->shape.begin(), x->shape.end() - 1, node.shape.begin()) &&
                      less(x->shape.back(), (node.shape.end()[-2] - 1) * step + node.shape.back()) != 1;
    return fits ? "" : "a positive step, and windows that lie within its operand's last axis";
  }
  if (x->rank() != node.rank()) return "its operand's rank";
  if (node.op == Op::slice) {
    const auto& [starts, steps] = node.as<attr::Slice>();
    return starts.size() == node.rank() && steps.size() == node.rank() ? "" : "a start and a step for each axis";
  }
  if (node.op == Op::broadcast) {
    const auto stretches = [](const Dim& from, const Dim& to) { return from == 1 || may_be_equal(from, to); };
    return std::ranges::equal(x->shape, node.shape, stretches) ? "" : "its operand's extents, wherever they are not 1";
  }
  const Shape& order = node.as<attr::Transpose>().order;
  Shape axes(node.rank());
  std::iota(axes.begin(), axes.end(), 0);
  if (!std::ranges::is_permutation(order, axes)) return "each axis once in its order";
  return std::ranges::equal(order, node.shape, {}, [&](int64_t axis) { return x->shape[axis]; })
             ? ""
             : "its operand's extents in that order";
}

Need concatenate_need(const Node& node) {
  const int64_t axis = node.as<attr::Concatenate>().axis;
  if (!is_axis(axis, node) || !all_have_rank(node.operands, node.rank()) || !all_have_type(node.operands, node.dtype))
    return "parts of its own type and rank, and an axis that they have";
  Dim total = 0;
  for (const Value part : node.operands) {
    Dims shape = part->shape;
    total = total + std::exchange(shape[axis], node.shape[axis]);
    if (shape != node.shape) return "parts that differ only along its axis";
  }
  return total == node.shape[axis] ? "" : "the sum of the parts' extents along its axis";
}

Need extend_need(const Node& node) {
  const Value past = node.operands[0], kept = node.operands[1], only_appends = node.operands[2];
  const int64_t axis = node.as<attr::Extend>().axis;
  if (!is_axis(axis, node) || past->rank() != node.rank()) return "an axis that it and its first operand have";
  Dims shape = past->shape;
  shape[axis] = node.shape[axis];
  const bool fits = shape == node.shape && past->dtype == node.dtype && kept->shape == past->shape &&
                    kept->dtype == boolean && only_appends->dtype == boolean && only_appends->rank() == 0;
  return fits ? "" : "a tensor that differs from it only along its axis, a mask of that, and one boolean";
}

Need anchor_need(const Node& node) {
  const kernels::Family& family = node.as<attr::Anchor>().family;
  if (op_of(family) != node.op || node.operands.size() != operand_count(family)) return "its family's operands";
  const kernels::Traits traits = node.traits();
  if (traits.updates && (node.operands[0]->shape != node.shape || node.operands[0]->dtype != node.dtype))
    return "a result like the operand that it updates";
  const auto is_blank = [](Value operand) { return operand->op == Op::blank; };
  return std::ranges::all_of(std::span(node.operands).last(traits.side_results), is_blank)
             ? ""
             : "a blank for each side result";
}

Need written_need(const Node& node) {
  const Value anchor = node.operands[0], blank = node.operands[1];
  const bool fits = std::ranges::count(std::span(anchor->operands).last(anchor->traits().side_results), blank) > 0 &&
                    blank->shape == node.shape && blank->dtype == node.dtype;
  return fits ? "" : "an anchor, and one of its side results";
}

bool are_alike(Value a, Value b) { return a->dtype == b->dtype && a->shape == b->shape; }

Need repeat_need(const Node& node) {
  const Values& operands = node.operands;
  if (operands.size() < repeat_first_pair || operands.size() % 2 != 0 || operands[repeat_head]->op != Op::loop ||
      operands[repeat_goes_on]->dtype != boolean || operands[repeat_goes_on]->rank() != 0)
    return "a head, one boolean, and pairs";
  for (size_t index = repeat_first_pair; index < operands.size(); index += 2)
    if (const Value carried = operands[index]; carried->op != Op::carried ||
                                               carried->operands[0] != operands[repeat_head] ||
                                               !are_alike(carried, operands[index + 1]))
      return "pairs of its own carried values, and next values like them";
  return "";
}

Need control_need(const Node& node) {
  const Values& operands = node.operands;
  if (node.op == Op::repeat) return repeat_need(node);
  if (node.op == Op::loop)
    return operands.empty() || (operands.size() == 1 && operands[0]->op == Op::loop) ? "" : "a head, or no operand";
  if (node.op == Op::carried)
    return operands[0]->op == Op::loop && are_alike(operands[1], &node) ? "" : "a head, and a value like itself";
  const bool fits = operands[0]->op == Op::repeat && operands[1]->op == Op::carried &&
                    std::ranges::count(operands[0]->operands, operands[1]) > 0 && are_alike(operands[1], &node);
  return fits ? "" : "a repeat, and one of its carried values";
}

Need dot_need(const Node& node) {
  const Value a = node.operands[0], b = node.operands[1];
  if (std::min(a->rank(), b->rank()) < 2 || node.rank() != std::max(a->rank(), b->rank()))
    return "operands of rank 2 or more, and a result of the greater";
  const bool fits = a->shape.back() == b->shape.end()[-2] && a->shape.end()[-2] == node.shape.end()[-2] &&
                    b->shape.back() == node.shape.back();
  return fits ? "" : "matrices of M x K, K x N and M x N";
}

Need window_need(const Node& node, const attr::Window& window) {
  const size_t axes = window.sizes.size();
  const auto is_positive = [&](const Shape& list) { return list.size() == axes && std::ranges::min(list) > 0; };
  const bool fits = (axes == 1 || axes == 2) && node.rank() == axes + 2 && all_have_rank(node.operands, node.rank()) &&
                    window.pads.size() == axes && is_positive(window.sizes) && is_positive(window.strides) &&
                    is_positive(window.dilations);
  return fits ? "" : "1 or 2 spatial axes, with a pad and a positive size, stride and dilation for each";
}

Need convolution_need(const Node& node) {
  const auto& [window, groups] = node.as<attr::ConvNchw>();
  if (const Need need = window_need(node, window); !need.empty()) return need;
  const Dims& weights = node.operands[1]->shape;
  const bool fits = constants(weights) && groups > 0 && weights[0] == node.shape[1] && exact_div(weights[0], groups) &&
                    weights[1] * groups == node.operands[0]->shape[1] &&
                    std::ranges::equal(std::span(weights).subspan(2), to_dims(window.sizes));
  return fits ? "" : "weights of a fixed shape that suits its channels, groups and window";
}

Need weight_gradient_need(const Node& node) {
  const auto& [convolution, pads] = node.as<attr::WeightGradient>();
  const bool fits = all_have_rank(node.operands, 4) && pads.size() == 2 && convolution.groups > 0 &&
                    less(convolution.inputs, node.operands[0]->shape[3]) == 0 &&
                    node.operands[1]->shape[3] == convolution.outputs;
  return fits ? "" : "two images with its numbers of channels, and two pads";
}

Need normalisation_need(const Node& node, const Shape& axes) {
  const Value x = node.operands[0];
  if (!std::ranges::all_of(axes, [&](int64_t axis) { return is_axis(axis, node); })) return "axes that its operand has";
  return x->shape == node.shape && x->dtype == node.dtype && is_float(x->dtype)
             ? ""
             : "a result like its operand, of floats";
}

Need rope_need(const Node& node) {
  const bool fits =
      node.rank() > 0 && all_have_rank(node.operands, node.rank()) && node.operands[0]->dtype == node.dtype;
  return fits ? "" : "operands of its own rank, and the type of the first";
}

// `more` operands follow those of the attention itself.
Need attention_need(const Node& node, const attr::Attention& own, int more) {
  const int others = 4 + more + int(own.has_bias) + int(own.has_begin) + int(own.has_end);
  if (own.masks < 0 || std::ssize(node.operands) - others != own.masks)
    return "queries, keys, values, a scale, and an operand for each of its flags and masks";
  return node.rank() == 4 && all_have_rank(std::span(node.operands).first(3), 4) ? "" : "tensors of rank 4";
}

Need need_of(const Node& node) {
  const OpInfo& own = info(node.op);
  if (node.attributes.index() != own.blank().index()) return "its own kind of attributes";
  if (own.operands != OpInfo::any && std::ssize(node.operands) != own.operands) return "another number of operands";
  if (node.rank() > max_rank) return "fewer axes";
  if (own.kind == OpKind::view) return view_need(node);
  if (own.kind == OpKind::anchor) return anchor_need(node);
  switch (node.op) {
    case Op::known: return product(node.shape) == std::ssize(node.elements()) ? "" : "one number for each element";
    case Op::iota: return node.dtype == i64 && node.rank() == 1 ? "" : "to be i64, of rank 1";
    case Op::elementwise: return elementwise_need(node);
    case Op::reduce: return reduce_need(node);
    case Op::concatenate: return concatenate_need(node);
    case Op::branch:
      return all_have_rank(node.operands, node.rank()) && all_have_type(node.operands, node.dtype)
                 ? ""
                 : "arms of its own type and rank";
    case Op::call: return node.as<attr::Call>().custom ? "" : "a kernel";
    case Op::loop:
    case Op::carried:
    case Op::repeat:
    case Op::after: return control_need(node);
    case Op::written: return written_need(node);
    case Op::extend: return extend_need(node);
    case Op::dot: return dot_need(node);
    case Op::conv_nchw: return convolution_need(node);
    case Op::pool_nchw: return window_need(node, node.as<attr::PoolNchw>().window);
    case Op::weight_gradient: return weight_gradient_need(node);
    case Op::quantise: return node.operands[2]->dtype == node.dtype ? "" : "its zero point's type";
    case Op::softmax: return normalisation_need(node, node.as<attr::Softmax>().axes);
    case Op::layer_norm:
    case Op::rms_norm: return normalisation_need(node, node.as<attr::Norm>().axes);
    case Op::rope: return rope_need(node);
    case Op::attention:
    case Op::softmax_statistics: return attention_need(node, node.as<attr::Attention>(), 0);
    case Op::attention_gradient: {
      const attr::Attention& forward = node.as<attr::AttentionGradient>().forward;
      return attention_need(node, forward, forward.has_statistics ? 3 : 1);
    }
    default: return "";
  }
}

}  // namespace

std::string fault_of(const Node& node) {
  const Need need = need_of(node);
  return need.empty() ? "" : fmt::format("{} needs {}", info(node.op).name, need);
}

std::string calls_fault(const Graph& graph) {
  attr::Call expected;  // while a call has results to come, the next of them
  for (const auto& node : graph.nodes) {
    const auto* call = std::get_if<attr::Call>(&node->attributes);
    if (expected.custom ? call == nullptr || *call != expected : call != nullptr && call->result != 0)
      return "the results of a call must be consecutive, and in order";
    const bool continues = call != nullptr && call->result + 1 != call->results;
    expected = continues ? attr::Call{call->custom, call->result + 1, call->results} : attr::Call{};
  }
  return expected.custom ? "a call lacks its last results" : "";
}

void verify(const Graph& graph) {
  const auto is_among_first = [&](Value value, size_t count) {
    return value->id < count && graph.nodes[value->id].get() == value;
  };
  for (size_t id = 0; id < graph.nodes.size(); ++id) {
    const Node& node = *graph.nodes[id];
    const bool is_ordered =
        node.id == id && std::ranges::all_of(node.operands, [&](Value operand) { return is_among_first(operand, id); });
    const std::string fault = is_ordered ? fault_of(node) : "it does not come after its operands";
    if (!fault.empty()) fail(ErrorKind::internal, "node %{} of a graph: {}", id, fault);
  }
  for (const auto* ports : {&graph.inputs, &graph.outputs})
    for (const NamedValue& port : *ports)
      if (!is_among_first(port.value, graph.nodes.size()))
        fail(ErrorKind::internal, "'{}' is not in its graph", port.name);
  if (const std::string fault = calls_fault(graph); !fault.empty()) fail(ErrorKind::internal, "{}", fault);
}

}  // namespace tegula::graph
