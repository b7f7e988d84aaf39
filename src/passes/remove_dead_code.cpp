// Needs nothing. Guarantees that every op, and every value that a loop or branch carries, leads to a side effect or to
// a function's result. Phases stay, even empty, since a launch counts the tasks of each.

#include <algorithm>
#include <unordered_set>

#include "passes/passes.hpp"

namespace tegula::passes {
namespace {

using namespace ir;

// The places where a loop or a branch holds the values that it carries. Each list has one entry a result, at its end.
struct Carried {
  std::vector<Values*> sources;
  std::vector<std::vector<std::unique_ptr<Value>>*> definitions;

  explicit Carried(Op& op) : definitions{&op.results} {
    const bool loops = op.code == Opcode::loop || op.code == Opcode::loop_while;
    if (loops) sources.push_back(&op.operands);
    for (const auto& region : op.regions) {
      sources.push_back(&region->terminator().operands);
      if (loops) definitions.push_back(&region->arguments);
    }
  }
};

class Sweeper {
 public:
  void run(Block& body) {
    walk(body, [&](Op& op) {
      if (op.code == Opcode::phase || (op.regions.empty() && has_side_effects(op))) keep(op);
    });
    keep(body.terminator());
    while (!pending_.empty()) {
      const Value* value = pending_.back();
      pending_.pop_back();
      follow(value);
    }
    sweep(body);
  }

 private:
  void need(const Value* value) {
    if (needed_.insert(value).second) pending_.push_back(value);
  }

  void keep(const Op& op) {
    if (!kept_.insert(&op).second) return;
    const size_t carried = op.code == Opcode::loop || op.code == Opcode::loop_while ? op.results.size() : 0;
    for (size_t index = 0; index + carried < op.operands.size(); ++index) need(op.operands[index]);
    if (op.code == Opcode::loop_while) need(op.region().terminator().operands[0]);
    if (op.code == Opcode::async) need(op.result());
    if (op.block->parent != nullptr) keep(*op.block->parent);
  }

  void follow(const Value* value) {
    Op* op = value->op != nullptr ? value->op : value->block->parent;
    if (op == nullptr) return;
    keep(*op);
    if (op->regions.empty()) return;
    const Carried carried(*op);
    for (size_t back = 1; back <= op->results.size(); ++back) {
      const auto defines = [&](const auto* list) { return (*list)[list->size() - back].get() == value; };
      if (std::ranges::none_of(carried.definitions, defines)) continue;
      for (const Values* list : carried.sources) need((*list)[list->size() - back]);
      need(op->result(op->results.size() - back));
    }
  }

  void sweep(Block& block) {
    std::erase_if(block.ops, [&](const auto& op) { return op->code != Opcode::yield && !kept_.contains(op.get()); });
    for (const auto& op : block.ops) {
      if (op->regions.empty()) continue;
      const Carried carried(*op);
      for (auto back = std::ssize(op->results); back > 0; --back) {
        if (needed_.contains(op->results.end()[-back].get())) continue;
        for (Values* list : carried.sources) list->erase(list->end() - back);
        for (auto* list : carried.definitions) list->erase(list->end() - back);
      }
      for (const auto& region : op->regions) sweep(*region);
    }
  }

  std::unordered_set<const Op*> kept_;
  std::unordered_set<const Value*> needed_;
  std::vector<const Value*> pending_;
};

}  // namespace

void remove_dead_code(Module& module) {
  for (Function& function : module.functions) Sweeper().run(*function.body);
  Sweeper().run(*module.kernel.body);
}

}  // namespace tegula::passes
