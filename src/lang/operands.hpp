#pragma once

// From what a user passes (tiles, literals, views) to IR values, and back.

#include <optional>
#include <span>

#include "lang/tracer.hpp"

namespace tegula::lang {

// The literal as an element of `type`. Throws if it is of the wrong kind or does not fit.
Word literal_word(detail::Number literal, DType type, Location location);
ir::Value* literal_value(detail::Number literal, DType type, const Shape& shape, Location location);

inline Location location_of(const Operand& operand) { return Internals::where(operand); }
// The type that literals among these operands take: the first tile's, else the first float's, else i64.
DType common_type(std::span<const Operand> operands);
// A literal takes `type`; a tile keeps its own.
ir::Value* value_of(const Operand& operand, DType type);
ir::Value* value_of(const Operand& operand);
// An integer tile of any type, as i64.
ir::Value* indices_of(const Operand& operand);
// The same, for scalars only.
ir::Value* index_of(const Operand& operand);
ir::Value* mask_of(const Operand& condition, std::string_view user);
ir::Value* value_of(const View& view, Location location);

ir::Value* emit(ir::Draft draft, Location location);
ir::Value* index_constant(int64_t value, Location location);
ir::Value* stretch(ir::Value* value, const Shape& shape, Location location);
// Broadcasts the values to one shape.
void stretch_together(std::span<ir::Value*> values, std::string_view name, Location location);
// A negative axis counts from the last.
int64_t axis_of(int axis, size_t rank, std::string_view name, Location location);

// Null unless a kernel is being traced for the debugger.
inline Statements* followed_statements() {
  const Tracer* tracer = Tracer::current_or_null();
  return tracer != nullptr ? tracer->statements() : nullptr;
}

Tile tile_of(ir::Value* value, Location location);
View view_of(ir::Value* value, Location location);
// In terms of parameters' extents and scalars, so that the host can evaluate it.
ir::Value* extent_of(ir::Value* view, size_t axis, Location location);

}  // namespace tegula::lang
