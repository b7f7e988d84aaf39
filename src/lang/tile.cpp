// tegula/tile.hpp: tiles, and what can be computed from them.

#include <algorithm>
#include <numeric>

#include "lang/operands.hpp"

namespace tegula {

using namespace lang;
using ir::Opcode;

namespace {

Tile result(ir::Draft draft, Location location) { return tile_of(emit(std::move(draft), location), location); }

Tile elementwise(Opcode code, std::initializer_list<Operand> operands) {
  const Location location = location_of(*operands.begin());
  const DType type = common_type(operands);
  ir::Values values;
  for (const Operand& operand : operands) {
    values.push_back(value_of(operand, type));
    if (values.back()->dtype() != values.front()->dtype())
      fail(ErrorKind::trace, location, "{} needs tiles of one type, got {} and {}: use tg::cast", ir::info(code).name,
           values.front()->type, values.back()->type);
  }
  stretch_together(values, ir::info(code).name, location);
  return result({code, values}, location);
}

Tile along(Opcode code, const Operand& a, int axis, ReducedAxis reduced) {
  const Location location = location_of(a);
  ir::Value* value = value_of(a);
  const int64_t at = axis_of(axis, value->type.rank(), ir::info(code).name, location);
  ir::Value* answer = emit({code, {value}, {at}}, location);
  if (reduced == ReducedAxis::drop) return tile_of(answer, location);
  ir::Type kept = value->type;
  kept.shape[at] = 1;
  return result({Opcode::reshape, {answer}, {}, kept}, location);
}

Tile retyped(Opcode code, const Operand& a, DType type, const Shape& shape = {}) {
  return result({code, {value_of(a)}, {}, ir::Type::tile(type, shape)}, location_of(a));
}

ir::Value* present_value(Handle variable) {
  Tracer& tracer = Tracer::current({});
  return tracer.read(variable, tracer.owns(variable) ? tracer.location_of(variable) : Location());
}

}  // namespace

Tile::Tile(Handle variable) : variable_(variable) {
  if (Statements* statements = followed_statements()) statements->made(this, {variable_});
}

Tile::Tile(detail::Number value, bool adopts_type, detail::Where where)
    : Tile(adopts_type ? Tracer::current(where).declare_untyped(value, where)
                       : Tracer::current(where).declare(literal_value(value, value.type, {}, where), where)) {}

Tile::Tile(const Tile& other, detail::Where where) : variable_(other.variable_) {
  if (Tracer::current_or_null() == nullptr) return;
  variable_ = Tracer::current(where).copy(variable_, where);
  if (Statements* statements = followed_statements(); statements != nullptr && variable_.trace != 0)
    statements->made(this, {variable_}, &other, where);
}

Tile::~Tile() {
  Tracer* tracer = Tracer::current_or_null();
  if (tracer == nullptr) return;
  tracer->destroy(variable_);
  tracer->forget(this);
}

// NOLINTNEXTLINE(bugprone-unhandled-self-assignment): assigning a variable its own value is harmless
Tile& Tile::operator=(const Tile& other) {
  if (Tracer* tracer = Tracer::current_or_null()) tracer->assign(variable_, other.variable_);
  else variable_ = other.variable_;
  if (Statements* statements = followed_statements()) statements->assigned(this, {variable_});
  return *this;
}

void Tile::assign(detail::Number value, bool adopts_type) {
  Tracer& tracer = Tracer::current({});
  const Statements::Pause pause(tracer);
  const Location location = tracer.owns(variable_) ? tracer.location_of(variable_) : Location();
  Handle source;
  if (tracer.has_type(variable_)) source = tracer.declare(literal_value(value, dtype(), shape(), location), location);
  else if (adopts_type) source = tracer.declare_untyped(value, location);
  else source = tracer.declare(literal_value(value, value.type, {}, location), location);
  tracer.assign(variable_, source);
  if (Statements* statements = tracer.statements()) statements->assigned(this, {variable_});
}

DType Tile::dtype() const { return present_value(variable_)->dtype(); }
Shape Tile::shape() const { return present_value(variable_)->shape(); }

Tile Tile::named(std::string_view name) const {
  ir::Value* value = present_value(variable_);
  value->name = name;
  Tile copy = *this;
  if (Statements* statements = followed_statements()) statements->named(this, &copy, name, value);
  return copy;
}

Operand::Operand(const Tile& tile, detail::Where where)
    : value_(Tracer::current(where).snapshot(Internals::variable(tile), where)), where_(where) {}

Tile zeros(const Shape& shape, DType type, detail::Where where) { return full(shape, Operand(0, where), type); }

Tile full(const Shape& shape, Operand value, DType type) {
  const Location location = location_of(value);
  ir::Value* element = value_of(value, type);
  if (element->dtype() != type)
    fail(ErrorKind::trace, location, "full needs a value of {}, got {}: use tg::cast", type, element->type);
  return tile_of(stretch(element, shape, location), location);
}

Tile iota(const Shape& shape, int axis, detail::Where where) {
  return result({Opcode::iota, {}, {axis_of(axis, shape.size(), "iota", where)}, ir::Type::tile(i64, shape)}, where);
}

Tile detail::constant(const std::vector<Number>& values, const Shape& shape, Where where) {
  if (values.empty() || std::ssize(values) != element_count(shape))
    fail(ErrorKind::trace, where, "constant needs {} values for the shape {}, got {}", element_count(shape),
         shape_text(shape), values.size());
  std::vector<Word> words(values.size());
  std::ranges::transform(values, words.begin(), &Number::word);
  return result({Opcode::constant, {}, words, ir::Type::tile(values[0].type, shape)}, where);
}

#define TEGULA_UNARY(name, code) \
  Tile name(Operand a) { return elementwise(Opcode::code, {a}); }
#define TEGULA_BINARY(name, code) \
  Tile name(Operand a, Operand b) { return elementwise(Opcode::code, {a, b}); }
#define TEGULA_OPERATOR(symbol, code)  \
  TEGULA_BINARY(operator symbol, code) \
  Tile& operator symbol##=(Tile & a, Operand b) { return a = Operand(a, Internals::where(b)) symbol b; }

TEGULA_OPERATOR(+, add)
TEGULA_OPERATOR(-, sub)
TEGULA_OPERATOR(*, mul)
TEGULA_OPERATOR(/, div)
TEGULA_OPERATOR(%, rem)
TEGULA_OPERATOR(&, bit_and)
TEGULA_OPERATOR(|, bit_or)
TEGULA_OPERATOR(^, bit_xor)
TEGULA_OPERATOR(<<, shl)
TEGULA_OPERATOR(>>, shr)
TEGULA_BINARY(operator==, eq)
TEGULA_BINARY(operator!=, ne)
TEGULA_BINARY(operator<, lt)
TEGULA_BINARY(operator<=, le)
TEGULA_BINARY(maximum, max)
TEGULA_BINARY(minimum, min)
TEGULA_UNARY(operator-, neg)
TEGULA_UNARY(operator~, bit_not)
TEGULA_UNARY(abs, abs)
TEGULA_UNARY(floor, floor)
TEGULA_UNARY(ceil, ceil)
TEGULA_UNARY(round, round)
TEGULA_UNARY(sqrt, sqrt)
TEGULA_UNARY(rsqrt, rsqrt)
TEGULA_UNARY(exp, exp)
TEGULA_UNARY(log, log)
TEGULA_UNARY(log2, log2)
TEGULA_UNARY(log10, log10)
TEGULA_UNARY(sin, sin)
TEGULA_UNARY(cos, cos)
TEGULA_UNARY(tanh, tanh)
TEGULA_UNARY(erf, erf)
TEGULA_UNARY(sigmoid, sigmoid)
TEGULA_UNARY(gelu, gelu)

Tile pow(Operand base, Operand exponent) { return elementwise(Opcode::pow, {base, exponent}); }
Tile operator>(Operand a, Operand b) { return b < a; }
Tile operator>=(Operand a, Operand b) { return b <= a; }

Tile fma(Operand a, Operand b, Operand c) {
  const DType type = common_type(std::array{a, b, c});
  if (is_float(type)) return elementwise(Opcode::fma, {a, b, c});
  return Operand(a * b, Internals::where(a)) + c;
}

Tile operator!(Operand mask) {
  ir::Value* value = value_of(mask);
  const Statements::Pause pause(Tracer::current({}));
  // ! on a Tile has no line of its own, and takes the line that made the tile.
  const Location location =
      location_of(mask).line == 0 && value->op != nullptr ? value->op->location : location_of(mask);
  if (value->dtype() != boolean)
    fail(ErrorKind::trace, location, "! needs a mask, got {}: compare it with 0", value->type);
  return result({Opcode::bit_not, {value}}, location);
}

Tile select(Operand mask, Operand if_true, Operand if_false) {
  const DType type = common_type(std::array{if_true, if_false});
  ir::Values values = {value_of(mask), value_of(if_true, type), value_of(if_false, type)};
  stretch_together(values, "select", location_of(mask));
  return result({Opcode::select, values}, location_of(mask));
}

Tile cast(Operand a, DType type) { return retyped(Opcode::cast, a, type); }
Tile bitcast(Operand a, DType type) { return retyped(Opcode::bitcast, a, type); }

Tile sum(Operand a, int axis, ReducedAxis reduced) { return along(Opcode::reduce_sum, a, axis, reduced); }
Tile max(Operand a, int axis, ReducedAxis reduced) { return along(Opcode::reduce_max, a, axis, reduced); }
Tile min(Operand a, int axis, ReducedAxis reduced) { return along(Opcode::reduce_min, a, axis, reduced); }
Tile argmax(Operand a, int axis, ReducedAxis reduced) { return along(Opcode::argmax, a, axis, reduced); }
Tile prefix_sum(Operand a, int axis) { return along(Opcode::prefix_sum, a, axis, ReducedAxis::drop); }

Tile count(Operand a, int axis, ReducedAxis reduced) {
  const auto here = [&](const Tile& tile) { return Operand(tile, Internals::where(a)); };
  // A tile holds at most 2^24 elements, so the narrower sum is exact.
  return cast(here(sum(here(cast(here(cast(a, boolean)), i32)), axis, reduced)), i64);
}

Tile broadcast(Operand a, const Shape& shape) { return retyped(Opcode::broadcast, a, {}, shape); }
Tile reshape(Operand a, const Shape& shape) { return retyped(Opcode::reshape, a, {}, shape); }

Tile transpose(Operand a, const std::vector<int>& order) {
  ir::Value* value = value_of(a);
  Shape axes(order.begin(), order.end());
  if (order.empty()) {
    axes.resize(value->type.rank());
    std::iota(axes.rbegin(), axes.rend(), 0);
  }
  return result({Opcode::transpose, {value}, axes}, location_of(a));
}

Tile slice(Operand a, const Shape& at, const Shape& shape, const Shape& step) {
  ir::Value* value = value_of(a);
  const size_t rank = value->type.rank();
  if (at.size() != rank || shape.size() != rank || (!step.empty() && step.size() != rank))
    fail(ErrorKind::trace, location_of(a),
         "slice needs one offset, extent and step for each axis of {}, got {}, {} and {}", value->type, shape_text(at),
         shape_text(shape), shape_text(step));
  Shape attributes = at;
  attributes.insert(attributes.end(), step.begin(), step.end());
  attributes.resize(2 * rank, 1);
  return result({Opcode::extract, {value}, attributes, ir::Type::tile({}, shape)}, location_of(a));
}

Tile concatenate(const Operands& tiles, int axis, detail::Where where) {
  if (tiles.empty()) fail(ErrorKind::trace, where, "concatenate needs at least one tile");
  ir::Values values;
  for (const Operand& tile : tiles) values.push_back(value_of(tile));
  return result({Opcode::concat, values, {axis_of(axis, values[0]->type.rank(), "concatenate", where)}}, where);
}

Tile mma(Operand a, Operand b, Operand acc) {
  return result({Opcode::mma, {value_of(a), value_of(b), value_of(acc)}}, location_of(a));
}

}  // namespace tegula
