// Turns attention's masks into bounds on the keys, so that flash attention skips the blocks that they hide.
//
// A mask is taken apart into conditions that must all hold for a key to be seen. One that is provably a diagonal, as a
// causal mask or a window is, becomes a bound and is never stored. Any other mask stays, and if it may hide whole
// blocks then kernels find bounds that enclose all that it leaves visible. Layers that share a mask share those
// kernels.
//
// A finite value hides a key only beside a far greater one: a row that is all the lowest float gives the mean of all
// the values, and a score can outweigh -10000. So such rows, and such masks, skip nothing.

#include "graph/ops/attention.hpp"
#include "graph/passes/diagonals.hpp"
#include "graph/passes/rules.hpp"

namespace tegula::graph {
namespace {

using ir::Opcode;
using ops::Attention;
using ops::Tensor;

// No two scores are taken to differ by this much.
constexpr double decisive_gap = 1e30;
constexpr size_t most_conditions = 8;

struct Condition {
  Value tensor;
  bool is_inverted = false;
};

// The keys before a diagonal are seen, or those after it.
struct Bound {
  Diagonal line;
  bool is_end;

  Dim at(const Dim& query) const { return line.slope * query + line.offset; }
};

// A key is seen if it is within all the bounds and meets all the conditions. Otherwise the mask gives `value`.
struct Parts {
  std::vector<Bound> bounds = {};
  std::vector<Condition> conditions = {};
  std::optional<double> value = {};  // nothing if the mask is no such choice, and then it is its only condition
};

// Without the views that broadcasting would add by itself.
Value unstretched(Value x) {
  x = unbroadcast(x);
  if (x->op != Op::reshape || x->operands[0]->rank() > x->rank()) return x;
  Dims aligned = x->operands[0]->shape;
  aligned.insert(aligned.begin(), x->rank() - aligned.size(), 1);
  return aligned == x->shape ? unstretched(x->operands[0]) : x;
}

class Splitter {
 public:
  explicit Splitter(const Attention& attention)
      : queries_(attention.queries.extent(2)), keys_(attention.keys.extent(2)), mask_value_(attention.mask_value) {}

  Parts split(Value mask) && {
    mask = unstretched(mask);
    if (mask->dtype == boolean) {
      parts_.value = mask_value_;
      require({mask});
    } else if (const std::optional<Diagonal> line = find_diagonal(mask, queries_, keys_);
               line && (to_double(line->before) == 0 || to_double(line->after) == 0)) {
      parts_.value = to_double(line->before) + to_double(line->after);
      parts_.bounds.push_back({*line, to_double(line->before) == 0});
    } else if (is_choice_of_zero(mask)) {
      const bool is_inverted = uniform_number(mask->operands[1]) != 0;
      parts_.value = uniform_number(mask->operands[is_inverted ? 1 : 2]);
      require({mask->operands[0], is_inverted});
    } else {
      parts_.conditions.push_back({mask});
    }
    return std::move(parts_);
  }

 private:
  static bool is_choice_of_zero(Value x) {
    if (!x->is(Opcode::select)) return false;
    const std::optional<double> a = uniform_number(x->operands[1]), b = uniform_number(x->operands[2]);
    return a && b && (a == 0 || b == 0);
  }

  void require(Condition condition) {
    const Value x = condition.tensor = unstretched(condition.tensor);
    const bool is_inverted = condition.is_inverted;
    const Word seen = is_inverted ? 0 : 1;
    if (uniform_value(x) == seen) return;
    if (const std::optional<Diagonal> line = find_diagonal(x, queries_, keys_); line && line->before != line->after)
      return parts_.bounds.push_back({*line, line->before == seen});
    if (x->is(Opcode::bit_not)) return require({x->operands[0], !is_inverted});
    if (!x->is(is_inverted ? Opcode::bit_or : Opcode::bit_and) || ++splits_ >= most_conditions)
      return parts_.conditions.push_back(condition);
    for (const Value operand : x->operands) require({operand, is_inverted});
  }

  Dim queries_, keys_;
  double mask_value_;
  Parts parts_;
  size_t splits_ = 0;
};

// Bounds are linear, so it is enough to look at the first query and the last.
bool leave_each_query_a_key(const std::vector<Bound>& bounds, const Attention& attention) {
  const Dim last = attention.queries.extent(2) - 1;
  return std::ranges::all_of(bounds, [&](const Bound& bound) {
    if (bound.is_end) return less(0, bound.at(0)) == 1;
    return less(bound.at(last), attention.keys.extent(2)) == 1 && std::ranges::all_of(bounds, [&](const Bound& end) {
             return !end.is_end || (less(bound.at(0), end.at(0)) == 1 && less(bound.at(last), end.at(last)) == 1);
           });
  });
}

// Whether the keys out of the mask's bounds weigh nothing, whatever else holds.
bool bounds_are_exact(const Parts& parts, const Attention& attention) {
  const bool has_boolean = std::ranges::count(attention.masks, boolean, &Tensor::dtype) > 0;
  if (parts.value == -infinity) return !has_boolean || attention.mask_value == -infinity;
  return parts.value.value_or(0) <= -decisive_gap && attention.masks.size() == 1 && parts.conditions.empty() &&
         leave_each_query_a_key(parts.bounds, attention);
}

Tensor query_positions(const Attention& attention) {
  return attention.queries.with(attention.queries.builder().iota(attention.queries.extent(2))).with_rank(2);
}

void add_bound(Attention& attention, const Bound& bound) {
  Tensor limit = attention.queries.with(attention.queries.builder().known({bound.line.offset}, {}));
  if (bound.line.slope != 0) limit = query_positions(attention) + limit;
  if (bound.is_end) attention.end = attention.end ? minimum(*attention.end, limit) : limit;
  else attention.begin = attention.begin ? maximum(*attention.begin, limit) : limit;
}

// What is left of a mask without its bounds.
std::optional<Tensor> conditions_as_mask(const Parts& parts, Tensor mask) {
  std::optional<Tensor> seen;
  for (const auto& [tensor, is_inverted] : parts.conditions) {
    const Tensor holds = is_inverted ? ~mask.with(tensor) : mask.with(tensor);
    seen = seen ? *seen & holds : holds;
  }
  if (!seen || mask.dtype() == boolean) return seen;
  return select(*seen, mask.number(0), parts.value.value());
}

// One that is the same for all queries only hides padding, of which there is seldom a whole block. But one query may
// see little of a KV cache.
bool may_hide_blocks(const Parts& parts, const Attention& attention) {
  const auto has_a_pattern = [&](const Condition& condition) {
    const Dims& shape = condition.tensor->shape;
    return !shape.empty() && shape.back() != 1 &&
           (attention.queries.extent(2) == 1 || (shape.size() >= 2 && shape.end()[-2] != 1));
  };
  return parts.value.value_or(-infinity) <= -decisive_gap &&
         (!parts.bounds.empty() || std::ranges::any_of(parts.conditions, has_a_pattern));
}

// Bounds must never fall from one query to the next. So they are the narrowest diagonal band that holds every key that
// is seen, cut off at the first and the last of those.
void enclose_what_is_seen(Attention& attention, Tensor penalty) {
  Builder& builder = penalty.builder();
  const Tensor is_hidden = equal(penalty, -infinity) | (penalty < penalty.reduce(Reduction::max, {3}) - decisive_gap);
  const Tensor key = penalty.with(builder.iota(penalty.extent(3))).cast(i32);
  const Tensor count = penalty.with(builder.known({penalty.extent(3)}, {}, i32));
  const Tensor first = select(is_hidden, count, key).reduce(Reduction::min, {3}).cast(i64);
  const Tensor end = (select(is_hidden, -1, key).reduce(Reduction::max, {3}) + 1).cast(i64);
  attention.begin = first.reduce(Reduction::min, {2});
  attention.end = end.reduce(Reduction::max, {2});
  if (penalty.extent(2) == 1) return;
  const Tensor query = query_positions(attention);
  attention.begin = maximum(*attention.begin, query + (first - query).reduce(Reduction::min, {2}));
  attention.end = minimum(*attention.end, query + (end - query).reduce(Reduction::max, {2}));
}

// The node's op, with other operands.
Value like(Value node, const Attention& attention) {
  if (node->op == Op::attention) return attention.named().value();
  if (node->op == Op::softmax_statistics) return attention.named_statistics().value();
  const auto place = static_cast<Attention::Place>(node->as<attr::AttentionGradient>().operand);
  const std::span<const Value> saved = std::span(node->operands).last(3).first(attention.has_statistics ? 2 : 0);
  return attention.named_gradient(attention.queries.with(node->operands.back()), place, saved).value();
}

}  // namespace

Value bound_attention(Builder& builder, Value node) {
  const bool is_gradient = node->op == Op::attention_gradient;
  if (node->op != Op::attention && node->op != Op::softmax_statistics && !is_gradient) return nullptr;
  if (is_gradient && node->as<attr::AttentionGradient>().operand == Attention::of_bias) return nullptr;
  Attention attention = Attention::of(builder, *node, node->operands);
  if (attention.begin || attention.end || !suits_flash_attention(attention)) return nullptr;
  if (attention.bias) attention.masks.insert(attention.masks.begin(), *std::exchange(attention.bias, std::nullopt));

  std::vector<Tensor> kept;
  bool has_pattern = false;
  for (const Tensor& mask : attention.masks) {
    const Parts parts = Splitter(attention).split(mask.value());
    if (parts.bounds.empty() || !bounds_are_exact(parts, attention)) {
      kept.push_back(mask);
      has_pattern |= may_hide_blocks(parts, attention);
      continue;
    }
    for (const Bound& bound : parts.bounds) add_bound(attention, bound);
    if (const std::optional<Tensor> rest = conditions_as_mask(parts, mask)) kept.push_back(*rest);
  }
  attention.masks = kept;
  if (attention.begin || attention.end) return like(node, attention);
  if (!has_pattern) return nullptr;
  // Going through a mask for each head would cost too much of what it might save.
  const Tensor penalty = attention.penalty();
  if (penalty.extent(1) != 1) return nullptr;
  enclose_what_is_seen(attention, penalty);
  return like(node, attention);
}

}  // namespace tegula::graph
