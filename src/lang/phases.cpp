#include "lang/phases.hpp"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "ir/rewriter.hpp"
#include "ir/statement.hpp"

namespace tegula::lang {
namespace {

using namespace ir;

class PhaseFormer : public Rewriter {
 public:
  explicit PhaseFormer(const Module& module) : module_(module), top_(*module.kernel.body) {}

 private:
  void rewrite_body(const Block& body, const Values& /*parameters*/) override {
    std::unordered_map<const Op*, Values> grids;
    walk(body, [&](const Op& op) {
      if (op.code != Opcode::require && op.code != Opcode::phase) return;
      for (const Value* operand : op.operands) copy_to_host(operand, op);
      if (op.code == Opcode::require) copy(op);
      else grids[&op] = mapped(op.operands);
    });

    std::vector<const Op*> stretch;
    for (const auto& op : body.ops) {
      if (op->code == Opcode::phase || op->code == Opcode::yield) {
        if (std::ranges::any_of(stretch, [](const Op* held) { return has_side_effects(*held); }))
          add_phase({}, stretch);
        stretch.clear();
        if (op->code == Opcode::phase) add_phase(grids.at(op.get()), {op.get()});
      } else if (can_repeat(*op)) {
        repeatable_.insert(op.get());
      } else if (op->code != Opcode::require) {
        stretch.push_back(op.get());
      }
    }
    builder().op(Opcode::yield, {});
  }

  void rewrite(const Op& op) override {
    if (op.code == Opcode::statement) builder().build(within_phase(op).draft());
    else if (op.code != Opcode::require) copy(op);
  }

  // The debugger shows only the variables that the phase can have as it is.
  Statement within_phase(const Op& op) const {
    const Statement all = Statement::of(op);
    Statement kept = all;
    kept.names.clear();
    kept.values.clear();
    for (size_t index = 0; index < all.values.size(); ++index) {
      if (!can_bring(all.values[index])) continue;
      kept.names.push_back(all.names[index]);
      kept.values.push_back(mapped(all.values[index]));
    }
    return kept;
  }

  bool can_bring(const Value* value) const {
    const Op* op = value->op;
    if (value->block != &top_ || op == nullptr || present_.contains(op)) return true;
    if (op->code == Opcode::scratch) return own_scratches_.contains(value);
    return repeatable_.contains(op) &&
           std::ranges::all_of(op->operands, [&](const Value* operand) { return can_bring(operand); });
  }

  void copy_to_host(const Value* value, const Op& user) {
    if (is_parameter(value) || !present_.insert(value->op).second) return;
    const bool known =
        value->op != nullptr && value->type.is_scalar() &&
        (value->is(Opcode::constant) || value->is(Opcode::extent) || value->op->info().family == Family::elementwise);
    if (!known)
      fail(ErrorKind::trace, user.location, "{} may depend only on extents and tg::Scalar arguments, not on {}",
           user.code == Opcode::require ? "require is checked at submit, so it" : "a parallel loop's size",
           value->op != nullptr ? fmt::format("the {} at line {}", value->op->info().name, value->op->location.line)
                                : "a loop's variable");
    for (const Value* operand : value->op->operands) copy_to_host(operand, user);
    copy(*value->op);
  }

  bool is_parameter(const Value* value) const { return value->op == nullptr && value->block == &top_; }

  // Whether the op gives the same result in any later phase.
  bool can_repeat(const Op& op) const {
    const auto repeats = [&](const Value* value) { return is_parameter(value) || repeatable_.contains(value->op); };
    if (op.code == Opcode::yield || !std::ranges::all_of(op.operands, repeats)) return false;
    if (op.info().effect != Effect::reads) return op.info().effect == Effect::none || op.code == Opcode::scratch;
    const Value* memory = memory_of(op.operands[0]);
    if (!is_parameter(memory)) return false;
    const int group = module_.parameters[argument_index(memory)].overlap_group;
    return std::ranges::none_of(module_.parameters, [&](const Parameter& other) {
      return other.overlap_group == group && other.access != Access::in;
    });
  }

  // `ops` is one parallel loop, or a stretch.
  void add_phase(const Values& grid, const std::vector<const Op*>& ops) {
    present_.clear();
    own_scratches_.clear();
    const auto note_scratches = [&](const Op& user) {
      for (Value* value : user.operands)
        if (user.code != Opcode::statement && value->type.is_view()) own_scratches_.insert(memory_of(value));
    };
    for (const Op* op : ops) {
      note_scratches(*op);
      for (const auto& region : op->regions) walk(*region, note_scratches);
    }
    builder().location = ops[0]->location;
    builder().open(Opcode::phase, grid, ops[0]->code == Opcode::phase ? ops[0]->attributes : Shape());
    const Block& block = builder().enter(std::vector(grid.size(), Type::tile(i64)));
    for (const Op* op : ops) {
      if (op->code != Opcode::phase) bring_operands(*op);
      for (const auto& region : op->regions) walk(*region, [&](const Op& inner) { bring_operands(inner); });
      present_.insert(op);
      if (op->code != Opcode::phase) {
        builder().location = op->location;
        rewrite(*op);
        continue;
      }
      Values indices;
      for (const auto& index : block.arguments) indices.push_back(index.get());
      splice(op->region(), indices);
    }
    builder().op(Opcode::yield, {});
    builder().close();
  }

  void bring_operands(const Op& user) {
    for (const Value* value : user.operands)
      if (user.code != Opcode::statement || can_bring(value)) bring(value, user);
  }

  void bring(const Value* value, const Op& user) {
    const Op* op = value->op;
    if (value->block != &top_ || op == nullptr || !present_.insert(op).second) return;
    if (!repeatable_.contains(op))
      fail(ErrorKind::trace, user.location,
           "this uses the result of the {} at line {}, which is in an earlier phase: only global memory outlives a "
           "phase, so store the value and load it again",
           op->info().name, op->location.line);
    if (op->code == Opcode::scratch && !used_scratch_.insert(op).second)
      fail(ErrorKind::trace, user.location,
           "the Scratch from line {} is used in two phases, but only global memory outlives a phase",
           op->location.line);
    for (const Value* operand : op->operands) bring(operand, user);
    copy(*op);
  }

  const Module& module_;
  const Block& top_;
  std::unordered_set<const Op*> repeatable_;
  std::unordered_set<const Op*> present_;  // at the top level while that is built, and then in the current phase
  std::unordered_set<const Op*> used_scratch_;
  std::unordered_set<const Value*> own_scratches_;  // among the memories that the current phase touches
};

}  // namespace

void form_phases(ir::Module& module) { PhaseFormer(module).run(module.kernel); }

}  // namespace tegula::lang
