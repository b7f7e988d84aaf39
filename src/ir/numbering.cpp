#include "ir/numbering.hpp"

namespace tegula::ir {

void Numbering::number(const Block& block) {
  for (const auto& op : block.ops) {
    const size_t first = ops_.size();
    ops_.push_back(op.get());
    for (const Value* operand : op->operands) users_[operand].push_back(op.get());
    for (const auto& region : op->regions) number(*region);
    spans_[op.get()] = {first, ops_.size() - 1};
  }
}

const std::vector<const Op*>& Numbering::users_of(const Value* value) const {
  static const std::vector<const Op*> none;
  const auto found = users_.find(value);
  return found != users_.end() ? found->second : none;
}

bool Numbering::ends_at(const Value* value, const Op& user) const {
  return value->block == user.block && users_of(value) == std::vector{&user};
}

}  // namespace tegula::ir
