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
