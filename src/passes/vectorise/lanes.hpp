#pragma once

// Arithmetic on wide values. A wide value has its own axes and then those of the lanes. A scalar is the same in all.

#include <unordered_map>

#include "ir/builder.hpp"

namespace tegula::passes {

class Lanes {
 public:
  // An i64 that is base + slopes . position in each lane, and so can address a box.
  struct Affine {
    ir::Value* base;
    Shape slopes;
  };

  Lanes(ir::Builder& builder, Shape shape) : build_(builder), shape_(std::move(shape)) {}

  const Shape& shape() const { return shape_; }
  int64_t count() const { return element_count(shape_); }
  Shape wide(Shape own) const;
  std::optional<Affine> affine(ir::Value* value) const;

  // Each lane's position along an axis, and in row-major order.
  ir::Value* positions(size_t axis);
  ir::Value* numbers();
  // A uniform tile, shaped to broadcast against wide ones.
  ir::Value* shared(ir::Value* tile) const;
  ir::Value* stretch(ir::Value* value, const Shape& own);
  // An element-wise op whose operands broadcast.
  ir::Value* apply(ir::Opcode code, ir::Values operands, DType declared = {});
  ir::Value* apply(ir::Opcode code, ir::Value* a, int64_t b) { return apply(code, {a, build_.index(b)}); }
  // Null stands for a mask that holds everywhere.
  ir::Value* both(ir::Value* a, ir::Value* b);
  ir::Value* select(ir::Value* mask, ir::Value* a, ir::Value* b);
  ir::Value* within(ir::Value* index, ir::Value* extent);
  ir::Value* identity(ir::Opcode combiner, DType type) const;

  // These combine all elements into a scalar. For `mul` and the bitwise ops there must be just one axis.
  ir::Value* fold(ir::Opcode combiner, ir::Value* tile);
  ir::Value* any(ir::Value* mask) { return fold(ir::Opcode::max, mask); }
  ir::Value* all(ir::Value* mask) { return fold(ir::Opcode::min, mask); }
  // The one element for which the mask holds.
  ir::Value* pick(ir::Value* tile, ir::Value* mask);
  // Gives each lane the combination of its run of so many.
  ir::Value* across(ir::Opcode combiner, ir::Value* tile, int64_t run);

 private:
  std::optional<Affine> affine_result(ir::Opcode code, const ir::Values& operands) const;
  ir::Value* part(ir::Value* line, int64_t first, int64_t count) const;

  ir::Builder& build_;
  Shape shape_;
  std::unordered_map<const ir::Value*, Affine> affines_;
};

}  // namespace tegula::passes
