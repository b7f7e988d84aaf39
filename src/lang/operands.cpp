#include "lang/operands.hpp"

namespace tegula::lang {
namespace {

bool is_literal(const Operand& operand) { return Internals::value(operand).trace == 0; }

}  // namespace

Word literal_word(detail::Number literal, DType type, Location location) {
  if (const std::optional<Word> word = fit_number(literal, type)) return *word;
  const std::string text = word_text(literal.word, literal.type);
  if (is_float(literal.type) && !is_float(type))
    fail(ErrorKind::trace, location, "the floating literal {} cannot be used with a tile of {}: use tg::cast", text,
         type);
  fail(ErrorKind::trace, location, "the literal {} does not fit {}", text, type);
}

ir::Value* literal_value(detail::Number literal, DType type, const Shape& shape, Location location) {
  return emit({ir::Opcode::constant, {}, {literal_word(literal, type, location)}, ir::Type::tile(type, shape)},
              location);
}

DType common_type(std::span<const Operand> operands) {
  std::optional<DType> type;
  for (const Operand& operand : operands) {
    const Location location = location_of(operand);
    if (is_literal(operand)) {
      const DType own = Internals::literal(operand).type;
      if (!type || (is_float(own) && !is_float(*type))) type = own == i32 ? i64 : own;
    } else if (const ir::Value* value = Tracer::current(location).recall(Internals::value(operand), location)) {
      return value->dtype();
    }
  }
  return type.value_or(i64);
}

ir::Value* value_of(const Operand& operand, DType type) {
  const Location location = location_of(operand);
  if (is_literal(operand)) return literal_value(Internals::literal(operand), type, {}, location);
  return Tracer::current(location).recall_as(Internals::value(operand), type, location);
}

ir::Value* value_of(const Operand& operand) { return value_of(operand, common_type({&operand, 1})); }

ir::Value* indices_of(const Operand& operand) {
  ir::Value* value = value_of(operand);
  if (!is_integer(value->dtype()))
    fail(ErrorKind::trace, location_of(operand), "an index or extent must be an integer, got {}", value->type);
  if (value->dtype() == i64) return value;
  return emit({ir::Opcode::cast, {value}, {}, ir::Type::tile(i64)}, location_of(operand));
}

ir::Value* index_of(const Operand& operand) {
  ir::Value* value = indices_of(operand);
  if (!value->type.is_scalar())
    fail(ErrorKind::trace, location_of(operand),
         "an index or extent must be a scalar, got the shape {}: tg::gather and tg::scatter take tiles of indices",
         shape_text(value->shape()));
  return value;
}

ir::Value* mask_of(const Operand& condition, std::string_view user) {
  ir::Value* value = value_of(condition);
  if (value->dtype() != boolean)
    fail(ErrorKind::trace, location_of(condition), "{} needs a boolean condition, got {}", user, value->type);
  return value;
}

ir::Value* value_of(const View& view, Location location) {
  return Tracer::current(location).recall(Internals::value(view), location);
}

ir::Value* emit(ir::Draft draft, Location location) {
  return Tracer::current(location).build(std::move(draft), location);
}

ir::Value* index_constant(int64_t value, Location location) { return literal_value({i64, value}, i64, {}, location); }

ir::Value* stretch(ir::Value* value, const Shape& shape, Location location) {
  if (value->shape() == shape) return value;
  return emit({ir::Opcode::broadcast, {value}, {}, ir::Type::tile(value->dtype(), shape)}, location);
}

void stretch_together(std::span<ir::Value*> values, std::string_view name, Location location) {
  Shape shape;
  for (const ir::Value* value : values) {
    const std::optional<Shape> both = broadcast_shapes(shape, value->shape());
    if (!both)
      fail(ErrorKind::trace, location, "{} needs shapes that broadcast together, got {} and {}", name,
           shape_text(shape), shape_text(value->shape()));
    shape = *both;
  }
  for (ir::Value*& value : values) value = stretch(value, shape, location);
}

int64_t axis_of(int axis, size_t rank, std::string_view name, Location location) {
  const auto count = static_cast<int64_t>(rank);
  if (axis < -count || axis >= count)
    fail(ErrorKind::trace, location, "{} got axis {}, but there are {} axes to choose from", name, axis, rank);
  return axis < 0 ? axis + count : axis;
}

Tile tile_of(ir::Value* value, Location location) {
  return Internals::make<Tile>(Tracer::current(location).declare(value, location));
}

View view_of(ir::Value* value, Location location) {
  Tracer& tracer = Tracer::current(location);
  return Internals::make<View>(tracer.remember(value), tracer.region());
}

ir::Value* extent_of(ir::Value* view, size_t axis, Location location) {
  using ir::Opcode;
  if (view->shape()[axis] != ir::dynamic) return index_constant(view->shape()[axis], location);
  if (view->op == nullptr) return emit({Opcode::extent, {view}, {static_cast<int64_t>(axis)}}, location);
  const ir::Op& op = *view->op;
  const auto parent = [&](size_t parent_axis) { return extent_of(op.operands[0], parent_axis, location); };
  const auto with = [&](Opcode code, ir::Value* value, int64_t number) {
    return emit({code, {value, index_constant(number, location)}}, location);
  };
  if (op.code == Opcode::slice) return with(Opcode::max, op.operands[1 + view->type.rank() + axis], 0);
  if (op.code == Opcode::index) return parent(axis + 1);
  if (op.code == Opcode::permute) return parent(op.attributes[axis]);
  if (const auto changed = static_cast<size_t>(op.attributes[0]); axis != changed)
    return parent(axis < changed ? axis : axis - 1);
  if (op.code == Opcode::repeat) return with(Opcode::max, op.operands[1], 0);
  // A split's outer axis. Adding before dividing could overflow.
  ir::Value* whole = parent(axis);
  ir::Value* ragged = with(Opcode::min, with(Opcode::rem, whole, op.attributes[1]), 1);
  return emit({Opcode::add, {with(Opcode::div, whole, op.attributes[1]), ragged}}, location);
}

}  // namespace tegula::lang
