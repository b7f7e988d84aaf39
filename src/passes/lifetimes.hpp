#pragma once

// When the values of one task are needed. Time counts ops in the order of the text, so a loop's trips share their
// times.

#include <algorithm>
#include <unordered_map>

#include "ir/ir.hpp"

namespace tegula::passes {

// Both ends are included.
struct Span {
  int64_t begin = 0;
  int64_t end = 0;

  bool meets(Span other) const { return begin <= other.end && other.begin <= end; }
  void cover(Span other) { *this = {std::min(begin, other.begin), std::max(end, other.end)}; }
};

// Whether the op's result is only another way to look at its first operand.
bool is_alias(const ir::Op& op);

class Lifetimes {
 public:
  explicit Lifetimes(const ir::Op& phase);

  // One instant, unless the op has regions.
  Span of(const ir::Op& op) const { return ops_.at(&op); }
  // From its definition to the last use of it or of an alias. An asynchronous op uses its operands until it is
  // complete.
  Span of(const ir::Value* value) const { return values_.at(value); }
  // When a copy or an async may be incomplete. That is the rest of the task unless some wait is sure to complete it.
  Span in_flight(const ir::Op& op) const { return in_flight_.at(&op); }

 private:
  void number(const ir::Op& op);
  void note_use(const ir::Op& op, const ir::Value* value);

  int64_t clock_ = 0;
  std::unordered_map<const ir::Op*, Span> ops_, in_flight_;
  std::unordered_map<const ir::Value*, Span> values_;
};

}  // namespace tegula::passes
