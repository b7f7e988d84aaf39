#pragma once

#include <memory>
#include <string>
#include <vector>

#include "ir/ir.hpp"

namespace tegula::ir {

// An op that is about to be built.
struct Draft {
  Opcode code{};
  Values operands = {};
  std::vector<int64_t> attributes = {};
  Type declared = {};  // the result's type, where the op table says so
  std::string text = {};
};

// Appends type-checked ops to a block.
class Builder {
 public:
  explicit Builder(Block& block) : block_(&block) {}
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;
  virtual ~Builder() = default;

  Location location;  // given to every op built

  Block& block() const { return *block_; }

  // Builds an op that has no regions. Returns its result, or null.
  virtual Value* build(Draft draft);
  Value* op(Opcode code, Values operands, std::vector<int64_t> attributes = {}) {
    return build({code, std::move(operands), std::move(attributes)});
  }

  Value* constant(Word word, Type type) { return build({Opcode::constant, {}, {word}, std::move(type)}); }
  Value* index(int64_t value) { return constant(value, Type::tile(i64)); }
  Value* truth(bool value) { return constant(value ? 1 : 0, Type::tile(boolean)); }
  // These give the value back if it would not change.
  Value* cast(Value* value, DType dtype);
  Value* broadcast(Value* value, const Shape& shape);
  Value* reshape(Value* value, const Shape& shape);
  // How often a `loop` runs, for each element. A count past 2^63 - 1, which could never be reached, is cut to that.
  Value* trip_count(Value* begin, Value* end, Value* step);

  // An op with regions is built in steps: open; for each region, enter it, build its ops and a yield; close. It joins
  // its block only when closed, so ops can still be put ahead of it.
  Op& open(Opcode code, Values operands, std::vector<int64_t> attributes = {});
  Block& enter(const std::vector<Type>& arguments);
  // With arguments of these values' types, which it gives.
  Values enter_like(const Values& values);
  // The results take their types from the yields.
  Op& close();

 protected:
  // Checks the draft and makes an op of it, which belongs to no block yet.
  std::unique_ptr<Op> make(Draft draft) const;
  static Op& append(std::unique_ptr<Op> op, Block& block);

 private:
  Block* block_;
  std::vector<std::unique_ptr<Op>> open_;
};

}  // namespace tegula::ir
