#include "ir/builder.hpp"

#include "ir/type_rules.hpp"

namespace tegula::ir {

std::unique_ptr<Op> Builder::make(Draft draft) const {
  auto op = std::make_unique<Op>();
  op->code = draft.code;
  op->operands = std::move(draft.operands);
  op->attributes = std::move(draft.attributes);
  op->text = std::move(draft.text);
  op->location = location;
  Type type = result_type(*op, draft.declared);
  if (type.kind != Type::Kind::none) op->add_result(std::move(type));
  return op;
}

Op& Builder::append(std::unique_ptr<Op> op, Block& block) {
  op->block = &block;
  for (const auto& result : op->results) result->block = &block;
  return *block.ops.emplace_back(std::move(op));
}

Value* Builder::build(Draft draft) {
  const Op& op = append(make(std::move(draft)), *block_);
  return op.results.empty() ? nullptr : op.result();
}

Value* Builder::cast(Value* value, DType dtype) {
  if (value->dtype() == dtype) return value;
  return build({Opcode::cast, {value}, {}, Type::tile(dtype, value->shape())});
}

Value* Builder::broadcast(Value* value, const Shape& shape) {
  if (value->shape() == shape) return value;
  return build({Opcode::broadcast, {value}, {}, Type::tile(value->dtype(), shape)});
}

Value* Builder::reshape(Value* value, const Shape& shape) {
  if (value->shape() == shape) return value;
  return build({Opcode::reshape, {value}, {}, Type::tile(value->dtype(), shape)});
}

// In u64, so that no range overflows.
Value* Builder::trip_count(Value* begin, Value* end, Value* step) {
  const auto number = [&](Word word, DType type) { return constant(word, Type::tile(type, begin->shape())); };
  Value *zero = number(0, i64), *one = number(1, u64);
  Value* rises = op(Opcode::lt, {zero, step});
  Value* low = op(Opcode::select, {rises, begin, end});
  Value* high = op(Opcode::select, {rises, end, begin});
  Value* length = cast(op(Opcode::sub, {high, low}), u64);
  Value* stride = cast(op(Opcode::abs, {step}), u64);
  Value* count = op(Opcode::add, {op(Opcode::div, {op(Opcode::sub, {length, one}), stride}), one});
  Value* runs = op(Opcode::bit_and, {op(Opcode::lt, {low, high}), op(Opcode::ne, {step, zero})});
  return op(Opcode::select, {runs, cast(op(Opcode::min, {count, number(highest(i64), u64)}), i64), zero});
}

Op& Builder::open(Opcode code, Values operands, std::vector<int64_t> attributes) {
  Op& op = *open_.emplace_back(make({code, std::move(operands), std::move(attributes)}));
  op.block = block_;
  return op;
}

Block& Builder::enter(const std::vector<Type>& arguments) {
  block_ = &open_.back()->add_region();
  for (const Type& type : arguments) block_->add_argument(type);
  return *block_;
}

Values Builder::enter_like(const Values& values) {
  Block& region = enter({});
  Values arguments;
  for (const Value* value : values) arguments.push_back(region.add_argument(value->type));
  return arguments;
}

Op& Builder::close() {
  std::unique_ptr<Op> op = std::move(open_.back());
  open_.pop_back();
  block_ = op->block;
  const Values& yielded = op->region().terminator().operands;
  for (size_t index = op->code == Opcode::loop_while ? 1 : 0; index < yielded.size(); ++index)
    op->add_result(yielded[index]->type);
  return append(std::move(op), *block_);
}

}  // namespace tegula::ir
