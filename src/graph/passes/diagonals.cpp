// The tensor is evaluated for a query and a key that are left unknown. Integers are then linear in the two, a
// comparison of such integers is a diagonal, and so is any element-wise op of one diagonal and constants.

#include "graph/passes/diagonals.hpp"

#include <algorithm>
#include <cstdlib>

#include "ir/scalar.hpp"

namespace tegula::graph {
namespace {

using ir::Opcode;

// Together they keep the search short, and its sums from overflowing.
constexpr int most_visits = 256;
constexpr int64_t largest_constant = int64_t{1} << 48;

struct Linear {
  int64_t per_query = 0, per_key = 0;
  Dim offset = 0;

  // `*this + factor * other`
  Linear plus(const Linear& other, int64_t factor = 1) const {
    return {per_query + factor * other.per_query, per_key + factor * other.per_key, offset + factor * other.offset};
  }
  bool operator==(const Linear&) const = default;
};

// The index along each axis, where it is known.
using Position = std::vector<std::optional<Linear>>;

// Only a reshape that adds or drops axes of extent 1 keeps what is known.
Position before_reshape(Value reshape, const Position& at) {
  const Dims &from = reshape->operands[0]->shape, &to = reshape->shape;
  Position position;
  size_t next = 0;
  for (const Dim& extent : from) {
    while (next < to.size() && to[next] == 1) ++next;
    if (extent != 1 && (next == to.size() || to[next] != extent)) return Position(from.size());
    position.push_back(extent == 1 ? Linear{} : at[next++]);
  }
  return position;
}

// A short `iota` has been folded into a list.
std::optional<Linear> linear_of_known(Value known, const Position& at) {
  const Dims& elements = known->elements();
  const auto is_modest = [](const Dim& each) {
    const int64_t number = each.constant().value_or(0);
    return number > -largest_constant && number < largest_constant;
  };
  if (elements.empty() || !std::ranges::all_of(elements, is_modest)) return std::nullopt;
  if (std::ranges::count(elements, elements[0]) == std::ssize(elements)) return Linear{.offset = elements[0]};
  for (int64_t index = 0; index < std::ssize(elements); ++index)
    if (elements[index] != elements[0] + index) return std::nullopt;
  const auto axis = std::ranges::find(known->shape, std::ssize(elements));
  const std::optional<Linear> index = axis != known->shape.end() ? at[axis - known->shape.begin()] : std::nullopt;
  return index ? std::optional(index->plus({.offset = elements[0]})) : std::nullopt;
}

class Evaluator {
 public:
  Evaluator(Dim queries, Dim keys) : queries_(std::move(queries)), keys_(std::move(keys)) {}

  // The index along an axis of this extent, from that along what it is broadcast to. A symbolic extent may turn out to
  // be
  // 1. That is no matter if there is then only one key, or one query, and the index is just that.
  std::optional<Linear> before_broadcast(const std::optional<Linear>& index, const Dim& from, const Dim& to) const {
    if (from == 1) return Linear{};
    const auto covers = [&](const Dim& count) { return broadcast_extent(from, count) == from; };
    const bool stays = from == to || (index == Linear{.per_key = 1} && covers(keys_)) ||
                       (index == Linear{.per_query = 1} && covers(queries_));
    return stays ? index : std::nullopt;
  }

  std::optional<Diagonal> diagonal(Value x, const Position& at) {
    if (++visits_ > most_visits) return std::nullopt;
    if (x->is_view()) return diagonal(x->operands[0], before_view(x, at));
    if (x->op != Op::elementwise || x->as<attr::Elementwise>().custom) return std::nullopt;
    if ((x->is(Opcode::lt) || x->is(Opcode::le)) && x->operands[0]->dtype == i64)
      if (std::optional<Diagonal> compared = comparison(x, at)) return compared;
    return of_operands(x, at);
  }

 private:
  Position before_view(Value view, const Position& at) const {
    if (view->op == Op::reshape) return before_reshape(view, at);
    Position position(view->operands[0]->rank());
    for (size_t axis = 0; axis < at.size() && view->op != Op::unfold; ++axis) {
      if (view->op == Op::transpose) {
        position[view->as<attr::Transpose>().order[axis]] = at[axis];
      } else if (view->op == Op::broadcast) {
        position[axis] = before_broadcast(at[axis], view->operands[0]->shape[axis], view->shape[axis]);
      } else if (const auto& [starts, steps] = view->as<attr::Slice>(); steps[axis] == 1) {
        if (const std::optional<Linear>& index = at[axis]) position[axis] = index->plus({.offset = starts[axis]});
      }
    }
    return position;
  }

  std::optional<Linear> linear(Value x, const Position& at) {
    if (++visits_ > most_visits) return std::nullopt;
    if (x->is_view()) return linear(x->operands[0], before_view(x, at));
    if (x->op == Op::iota) return at[0];
    if (x->op == Op::known) return linear_of_known(x, at);
    if (x->is(Opcode::mul) && uniform_value(x->operands[1]) == 1) return linear(x->operands[0], at);
    if (!x->is(Opcode::add) && !x->is(Opcode::sub)) return std::nullopt;
    const std::optional<Linear> a = linear(x->operands[0], at), b = linear(x->operands[1], at);
    return a && b ? std::optional(a->plus(*b, x->is(Opcode::add) ? 1 : -1)) : std::nullopt;
  }

  std::optional<Diagonal> comparison(Value x, const Position& at) {
    const std::optional<Linear> a = linear(x->operands[0], at), b = linear(x->operands[1], at);
    if (!a || !b) return std::nullopt;
    // It holds where this is negative.
    const Linear difference = a->plus(*b, -1).plus({.offset = x->is(Opcode::le) ? -1 : 0});
    const int64_t slope = -difference.per_query * difference.per_key;
    if (std::abs(difference.per_key) != 1 || (slope != 0 && slope != 1)) return std::nullopt;
    return difference.per_key == 1 ? Diagonal{slope, -difference.offset, 1, 0}
                                   : Diagonal{slope, difference.offset + 1, 0, 1};
  }

  std::optional<Diagonal> of_operands(Value x, const Position& at) {
    std::optional<Diagonal> line;
    std::vector<Word> before, after;
    for (const Value operand : x->operands) {
      const std::optional<Word> word = uniform_value(operand);
      if (!word) {
        const std::optional<Diagonal> own = diagonal(operand, at);
        if (!own || (line && (own->slope != line->slope || own->offset != line->offset))) return std::nullopt;
        line = own;
      }
      before.push_back(word ? *word : line.value().before);
      after.push_back(word ? *word : line.value().after);
    }
    if (!line) return std::nullopt;
    const auto result = [&](const std::vector<Word>& words) {
      return ir::evaluate(x->as<attr::Elementwise>().code, x->operands.back()->dtype, x->dtype, words);
    };
    return Diagonal{line->slope, line->offset, result(before), result(after)};
  }

  Dim queries_, keys_;
  int visits_ = 0;
};

}  // namespace

std::optional<Diagonal> find_diagonal(Value tensor, const Dim& queries, const Dim& keys) {
  const size_t rank = tensor->rank();
  Evaluator evaluator(queries, keys);
  Position at(rank);
  if (rank >= 1) at[rank - 1] = evaluator.before_broadcast(Linear{.per_key = 1}, tensor->shape[rank - 1], keys);
  if (rank >= 2) at[rank - 2] = evaluator.before_broadcast(Linear{.per_query = 1}, tensor->shape[rank - 2], queries);
  return evaluator.diagonal(tensor, at);
}

}  // namespace tegula::graph
