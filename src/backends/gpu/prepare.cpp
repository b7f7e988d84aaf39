#include "backends/gpu/prepare.hpp"

#include <algorithm>
#include <map>
#include <unordered_set>

#include "backends/gpu/codegen/uses.hpp"
#include "ir/rewriter.hpp"
#include "passes/facts.hpp"

namespace tegula::gpu {

using namespace ir;

namespace {

// A thread then holds one or two of its elements meanwhile.
constexpr int64_t longest_vector = 256;

class FixedNumbers : public Rewriter {
 public:
  explicit FixedNumbers(const Module& module) : module_(module) {}

 private:
  void rewrite_body(const Block& body, const Values& parameters) override {
    Values values = parameters;
    for (size_t index = 0; index < values.size(); ++index) {
      const std::vector<std::optional<Word>>& fixed = module_.parameters[index].fixed;
      Type& type = values[index]->type;
      if (fixed.empty()) continue;
      if (!type.is_view()) values[index] = builder().constant(fixed[0].value(), type);
      for (size_t axis = 0; axis < type.rank(); ++axis) type.shape[axis] = fixed[axis].value_or(type.shape[axis]);
    }
    Rewriter::rewrite_body(body, values);
  }

  void rewrite(const Op& op) override {
    const Parameter* parameter = op.code == Opcode::stride ? parameter_of(module_, op.operands[0]) : nullptr;
    const std::optional<Word> stride = parameter != nullptr ? parameter->fixed_stride(op.attributes[0]) : std::nullopt;
    if (stride) map(op.result(), builder().index(*stride));
    else copy(op);
  }

  const Module& module_;
};

// A larger tile is better loaded again than kept in registers meanwhile.
class SharedLoads : public Rewriter {
 public:
  explicit SharedLoads(const Module& module) : module_(module) {}

 private:
  void rewrite(const Op& op) override {
    const bool may_share = op.code == Opcode::load && parameter_of(module_, op.operands[0]) != nullptr &&
                           element_count(op.result()->shape()) <= longest_vector &&
                           is_only_read(module_, op.operands[0]);
    if (!may_share) return copy(op);
    const auto [first, is_new] = loads_.try_emplace({op.block, op.operands, op.result()->shape()}, op.result());
    if (is_new) copy(op);
    else map(op.result(), mapped(first->second));
  }

  const Module& module_;
  std::map<std::tuple<const Block*, Values, Shape>, const Value*> loads_;
};

void hoist_in(const Module& module, Block& task) {
  const auto fetches = [](const Op& op) { return op.code == Opcode::fetch; };
  const auto first = std::ranges::find_if(task.ops, [&](const auto& op) {
    return fetches(*op) ||
           std::ranges::any_of(op->regions, [&](const auto& region) { return passes::holds(*region, fetches); });
  });

  // The ops that could run before it.
  std::unordered_set<const Op*> later, free;
  for (auto at = first; at != task.ops.end(); ++at) {
    const Op& op = **at;
    later.insert(&op);
    const Value* memory = op.code == Opcode::read ? memory_of(op.operands[0]) : nullptr;
    const bool is_pure =
        memory != nullptr ? memory->op == nullptr && is_only_read(module, memory) : op.info().effect == Effect::none;
    const auto is_ready = [&](const Value* operand) {
      return !later.contains(operand->op) || free.contains(operand->op);
    };
    if (is_pure && op.results.size() == 1 && element_count(op.result()->shape()) <= longest_vector &&
        std::ranges::all_of(op.operands, is_ready))
      free.insert(&op);
  }

  std::unordered_set<const Op*> moved;
  for (auto at = task.ops.end(); at != first;) {
    const Op& op = **--at;
    if (!moved.contains(&op) && op.code != Opcode::broadcast) continue;
    for (const Value* operand : op.operands)
      if (free.contains(operand->op)) moved.insert(operand->op);
  }
  std::stable_partition(first, task.ops.end(), [&](const auto& op) { return moved.contains(op.get()); });
}

}  // namespace

void use_fixed_numbers(Module& module) { FixedNumbers(module).run(module.kernel); }

void share_loads(Module& module) { SharedLoads(module).run(module.kernel); }

void hoist_vectors(Module& module) {
  for (const auto& op : module.kernel.body->ops)
    if (op->code == Opcode::phase) hoist_in(module, op->region());
}

}  // namespace tegula::gpu
