// Finds spelled-out attention. From a `dot`, the search goes back along its first operand, and expects in turn
//
//   perhaps the clearing of rows that saw nothing,  a softmax of the last axis,
//   any masks and constant factors,  perhaps a tanh and more factors,  and the `dot` of the queries and the keys.
//
// Casts may come anywhere, and so may reshapes that join or part the batch and the heads. Nothing else may read a value
// on the way, since it would then be computed twice.

#include <cmath>

#include "graph/ops/attention.hpp"
#include "graph/passes/affine.hpp"
#include "graph/passes/origins.hpp"
#include "graph/passes/rules.hpp"

namespace tegula::graph {
namespace {

using ir::Opcode;
using ops::Tensor;

constexpr size_t longest_path = 32;

struct Mask {
  Value tensor;      // of the scores' shape
  double factor;     // that applies after it is added
  bool is_inverted;  // a boolean one that is true where it hides
};

// What the search has passed so far.
struct Path {
  Values nodes;  // from the last `dot` back, and in the end to the first
  bool clears_nan = false;
  Value tested_scores = nullptr;  // whose rows give 0 if they are all -inf
  std::vector<Mask> masks = {};   // the last first
  std::optional<double> mask_value = {};
  double softcap = 0;
  double factor = 1;  // since the softmax, or since the tanh
};

bool is_single_or_half(DType type) { return type == f32 || is_half(type); }

bool keeps_elements(Value x) {
  if (x->is(Opcode::cast)) return true;
  if (x->op != Op::reshape || x->operands[0]->rank() < 2) return false;
  return std::equal(x->shape.end() - 2, x->shape.end(), x->operands[0]->shape.end() - 2);
}

// If a mask's length cannot be proved to be that of the keys, the scores are broadcast to a formula of both. The last
// `dot` then requires that to be the length of the values, and slices one of its operands to say so.
bool restates_length(Value x, size_t axis) {
  if (x->op != Op::slice) return false;
  Dims shape = x->operands[0]->shape;
  const Dim from = std::exchange(shape[axis], x->shape[axis]), &to = x->shape[axis], both = broadcast_extent(from, to);
  return x->as<attr::Slice>() == attr::Slice{Dims(x->rank()), Shape(x->rank(), 1)} && shape == x->shape &&
         !from.is_constant() && !to.is_constant() && (both == from || both == to);
}

// The x of `max(x) == -inf` along the last axis, or null.
Value scores_tested_by(Value condition) {
  if (!condition->is(Opcode::eq) || uniform_number(condition->operands[1]) != -infinity) return nullptr;
  const Value greatest = condition->operands[0];
  const attr::Reduce of_rows{Reduction::max, {std::ssize(greatest->shape) - 1}};
  return greatest->op == Op::reduce && greatest->as<attr::Reduce>() == of_rows ? greatest->operands[0] : nullptr;
}

class Search {
 public:
  explicit Search(const Builder& builder) : builder_(builder) {}

  // `uses` is how many the pattern itself makes of `x`.
  std::optional<Path> from_probabilities(Value x, Path path, size_t uses = 1) const {
    if (!enter(x, path, uses)) return std::nullopt;
    if (keeps_elements(x) || restates_length(x, x->rank() - 1)) return from_probabilities(x->operands[0], path);
    if (x->op == Op::softmax) {
      const bool is_tested = path.tested_scores != nullptr;
      if (x->as<attr::Softmax>().axes != Shape{std::ssize(x->shape) - 1}) return std::nullopt;
      if (is_tested && path.tested_scores != x->operands[0]) return std::nullopt;
      return from_scores(x->operands[0], path, is_tested ? 2 : 1);
    }
    if (!x->is(Opcode::select) || uniform_number(x->operands[1]) != 0) return std::nullopt;
    const Value condition = unbroadcast(x->operands[0]), probs = x->operands[2];
    if (condition->is(Opcode::ne) && condition->operands == Values{probs, probs} && builder_.uses(condition) == 1) {
      path.clears_nan = true;
      return from_probabilities(probs, path, 3);
    }
    if (path.tested_scores != nullptr) return std::nullopt;
    path.tested_scores = scores_tested_by(condition);
    return path.tested_scores != nullptr ? from_probabilities(probs, path) : std::nullopt;
  }

 private:
  bool enter(Value x, Path& path, size_t uses) const {
    path.nodes.push_back(x);
    return builder_.uses(x) == uses && is_single_or_half(x->dtype) && (x->rank() == 3 || x->rank() == 4) &&
           path.nodes.size() <= longest_path;
  }

  std::optional<Path> from_scores(Value x, Path path, size_t uses = 1) const {
    if (!enter(x, path, uses) || !std::isnormal(float(path.factor)) || path.factor < 0) return std::nullopt;
    if (x->op == Op::dot) return path;
    if (keeps_elements(x) || x->op == Op::broadcast) return from_scores(x->operands[0], path);
    if (x->is(Opcode::tanh) && path.softcap == 0) {
      path.softcap = std::exchange(path.factor, 1);
      return from_scores(x->operands[0], path);
    }
    // Either of the last two operands may be the scores.
    for (size_t side = 0; side < 2 && x->op == Op::elementwise && x->operands.size() >= 2; ++side) {
      const Value scores = x->operands.end()[side == 0 ? -2 : -1], other = x->operands.end()[side == 0 ? -1 : -2];
      Path further = path;
      if (!note_step(x, side, other, further)) continue;
      if (std::optional<Path> found = from_scores(scores, further)) return found;
    }
    return std::nullopt;
  }

  // Whether `x` scales or masks its operand on this side.
  static bool note_step(Value x, size_t side, Value other, Path& path) {
    const std::optional<double> number = uniform_number(other);
    if (number && (x->is(Opcode::mul) || (x->is(Opcode::div) && side == 0))) {
      path.factor = x->is(Opcode::mul) ? path.factor * *number : path.factor / *number;
      return true;
    }
    if (path.softcap != 0) return false;
    if (x->is(Opcode::add)) {
      path.masks.push_back({other, path.factor, false});
      return true;
    }
    if (!x->is(Opcode::select) || !number) return false;
    const double value = *number * path.factor;
    path.masks.push_back({x->operands[0], 1, side == 1});
    // The op has one value for all its boolean masks.
    return std::exchange(path.mask_value, value).value_or(value) == value;
  }

  const Builder& builder_;
};

// The batch and the heads, if all the nodes agree on them. A path of rank 3 has only heads.
std::optional<Dims> leading_extents(const Values& nodes) {
  const auto leading = [](Value x) { return Dims(x->shape.begin(), x->shape.end() - 2); };
  const auto has = [&](Op op) { return std::ranges::count(nodes, op, &Node::op) > 0; };
  const Value last = nodes[0];
  if (!has(Op::reshape) && last->rank() == nodes[1]->rank())
    return last->rank() == 4 ? leading(last) : Dims{1, last->shape[0]};
  const auto apart = std::ranges::find(nodes, 4, &Node::rank);
  if (apart == nodes.end() || has(Op::broadcast) || leading(last) != leading(nodes[1])) return std::nullopt;
  const auto agrees = [&](Value x) { return x->rank() == 3 || leading(x) == leading(*apart); };
  return std::ranges::all_of(nodes, agrees) ? std::optional(leading(*apart)) : std::nullopt;
}

// With rank 4. `user` is the shape of a node on the path, against whose leading axes those of `x` broadcast.
Tensor with_heads(Tensor x, const Dims& user, const Dims& leading) {
  Dims shape = x.shape();
  shape.insert(shape.begin(), 4 - shape.size(), 1);
  if (user.size() == 4 || leading[0] == 1 || shape[1] == 1) return x.reshape(shape);
  return x.broadcast({user[0], shape[2], shape[3]}).regrouped(0, 1, leading);
}

// Keys or values with each head once, if a broadcast repeats it for a group of heads of queries.
Tensor without_repeats(Tensor x) {
  const Value apart = x.value()->op == Op::reshape ? x.value()->operands[0] : x.value();
  if (apart->op != Op::broadcast) return x;
  const Tensor once = x.with(apart->operands[0]);
  const Dims& all = apart->shape;
  if (apart == x.value()) return once.extent(1) == 1 ? once.broadcast({all[0], 1, all[2], all[3]}) : x;
  if (all.size() != 5 || once.extent(2) != 1 || x.shape() != Dims{all[0], all[1] * all[2], all[3], all[4]}) return x;
  return once.broadcast({all[0], all[1], 1, all[3], all[4]}).regrouped(2, 1, {});
}

// Exporters may scale the keys, which hides that they repeat, and is a pass over all of them. Scaling the queries is
// free in the epilogue of their matmul, but not after RoPE.
Value without_scale(Value x, bool is_keys, Path& path) {
  const std::optional<double> scale = x->is(Opcode::mul) ? uniform_number(x->operands[1]) : std::nullopt;
  if (!scale || !(*scale >= gentlest_scale && *scale <= 1)) return x;
  const Value plain = x->operands[0];
  if (is_keys ? !plain->is_view() : root_of(plain)->op != Op::rope) return x;
  path.factor *= *scale;
  return plain;
}

void share_heads(ops::Attention& attention) {
  const Tensor keys = without_repeats(attention.keys), values = without_repeats(attention.values);
  const Dim& heads = attention.queries.extent(1);
  const auto for_all = [&](Tensor x) { return x.broadcast({x.extent(0), heads, x.extent(2), x.extent(3)}); };
  // Any other number of heads is 1, or may turn out to be.
  const auto is_clear = [&](Tensor x) { return x.extent(1) == heads || x.extent(1) == 1; };
  const bool shares = is_clear(attention.keys) && is_clear(attention.values) && keys.extent(1) == values.extent(1);
  attention.keys = shares ? keys : for_all(attention.keys);
  attention.values = shares ? values : for_all(attention.values);
}

// Weights are better packed for a matmul, and bytes are better multiplied as they are.
bool suits_attention(Tensor queries, Tensor keys, Tensor values, const Path& path) {
  const Dim& count = keys.extent(-1);
  const auto has_all_keys = [&](Value x) { return x->shape.back() == count || !x->shape.back().is_constant(); };
  return !keys.value()->is_constant && !values.value()->is_constant && !(as_affine(queries) && as_affine(keys)) &&
         queries.dtype() == values.dtype() && values.dtype() == path.nodes[0]->dtype &&
         is_single_or_half(values.dtype()) && values.extent(-2) == count &&
         std::ranges::all_of(std::span(path.nodes).subspan(1), has_all_keys);
}

}  // namespace

Value raise_attention(Builder& builder, Value node) {
  if (node->op != Op::dot || node->rank() > 4) return nullptr;
  std::optional<Path> path = Search(builder).from_probabilities(node->operands[0], {{node}});
  if (!path) return nullptr;
  const Value products = path->nodes.back(), last = node->operands[1];
  const bool is_restated = last->shape.end()[-2] != products->shape.back() && restates_length(last, last->rank() - 2);
  const Tensor queries(builder, without_scale(products->operands[0], false, *path)),
      keys(builder, without_scale(products->operands[1], true, *path)),
      values(builder, is_restated ? last->operands[0] : last);
  const std::optional<Dims> leading = leading_extents(path->nodes);
  if (!leading || !suits_attention(queries, keys, values, *path)) return nullptr;

  adopt_origins(builder, path->nodes);
  ops::Attention attention{
      .queries = with_heads(queries, products->shape, *leading)
                     .broadcast({(*leading)[0], (*leading)[1], node->shape.end()[-2], queries.extent(-1)}),
      .keys = with_heads(keys.moved(-1, -2), products->shape, *leading),
      .values = with_heads(values, node->shape, *leading),
      .scale = {builder, builder.scalar(path->factor * (path->softcap > 0 ? path->softcap : 1), f32)},
      .softcap = path->softcap,
      .may_see_nothing = path->tested_scores != nullptr,
      .mask_value = path->mask_value.value_or(0),
      .clears_nan = path->clears_nan};
  share_heads(attention);
  for (const auto& [tensor, factor, is_inverted] : path->masks) {
    Tensor mask(builder, unbroadcast(tensor));
    if (is_inverted) mask = ~mask;
    if (factor != 1) mask = mask.widened() * factor;
    attention.masks.insert(attention.masks.begin(), with_heads(mask, tensor->shape, *leading));
  }
  return attention.named().value();
}

}  // namespace tegula::graph
