#include "ir/rewriter.hpp"

namespace tegula::ir {

void Rewriter::run(Module& module) {
  for (Function& function : module.functions) run(function);
  run(module.kernel);
}

Function Rewriter::rewritten(const Function& function) {
  auto body = std::make_unique<Block>();
  builder_ = make_builder(*body);
  Values parameters;
  for (const auto& old : function.body->arguments) {
    parameters.push_back(body->add_argument(old->type));
    map(old.get(), parameters.back());
  }
  rewrite_body(*function.body, parameters);
  builder_.reset();
  map_.clear();
  return {function.name, std::move(body), function.depth};
}

void Rewriter::copy(const Op& op) {
  builder_->location = op.location;
  if (op.regions.empty()) {
    Value* result = builder_->build(
        {op.code, mapped(op.operands), op.attributes, op.results.empty() ? Type{} : op.result()->type, op.text});
    if (!op.results.empty()) map(op.result(), result);
    return;
  }
  builder_->open(op.code, mapped(op.operands), op.attributes);
  for (const auto& region : op.regions) {
    Block& block = builder_->enter({});
    Values arguments;
    for (const auto& old : region->arguments) arguments.push_back(block.add_argument(old->type));
    builder_->op(Opcode::yield, splice(*region, arguments));
  }
  const Op& closed = builder_->close();
  for (size_t index = 0; index < op.results.size(); ++index) map(op.result(index), closed.result(index));
}

Values Rewriter::splice(const Block& block, const Values& arguments) {
  for (size_t index = 0; index < arguments.size(); ++index) map(block.argument(index), arguments[index]);
  for (const auto& op : block.ops) {
    builder_->location = op->location;
    if (op->code != Opcode::yield) rewrite(*op);
  }
  return mapped(block.terminator().operands);
}

Values Rewriter::mapped(std::span<Value* const> old) const {
  Values values;
  values.reserve(old.size());
  for (const Value* value : old) values.push_back(mapped(value));
  return values;
}

void Rewriter::map(const Value* old, Value* replacement) {
  if (replacement->name.empty()) replacement->name = old->name;
  map_[old] = replacement;
}

Module clone(const Module& module) {
  Module copy{Rewriter().rewritten(module.kernel),
              module.parameters,
              {},
              module.vectorises,
              module.is_strict,
              module.is_rough,
              module.contracts,
              module.allows_tf32};
  for (const Function& function : module.functions) copy.functions.push_back(Rewriter().rewritten(function));
  return copy;
}

}  // namespace tegula::ir
