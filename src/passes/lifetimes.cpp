#include "passes/lifetimes.hpp"

#include <ranges>
#include <set>

namespace tegula::passes {
namespace {

using namespace ir;

// Follows tokens through loops and branches, to find the times at which each asynchronous op may be incomplete.
class TokenFlow {
 public:
  TokenFlow(const Lifetimes& times, std::unordered_map<const Op*, Span>& in_flight)
      : times_(times), in_flight_(in_flight) {}

  void run(const Op& phase) {
    walk(phase.region(), [&](const Op& op) {
      if (is_asynchronous(op)) in_flight_[&op] = times_.of(op);
    });
    flow(phase.region(), {});
    if (gave_up_)
      for (auto& [op, span] : in_flight_) span = times_.of(phase);
  }

 private:
  // One run of an op that may be incomplete, and the tokens of which any one is sure to complete it.
  using Debt = std::pair<const Op*, std::set<const Value*>>;
  using Debts = std::set<Debt>;
  using Definitions = std::span<const std::unique_ptr<Value>>;

  // Each branch can double the debts.
  static constexpr size_t most_debts = 1000;

  static bool is_asynchronous(const Op& op) { return op.code == Opcode::copy || op.code == Opcode::async; }

  static bool awaits(const Op& op, const Debt& debt) {
    const auto tokens = std::span(op.operands).subspan(op.code == Opcode::copy ? 3 : 0);
    return std::ranges::any_of(tokens, [&](const Value* token) { return debt.second.contains(token); });
  }

  // The last values of `from` become `to`, and those of the block that is `left` are forgotten.
  static Debts handed_on(const Debts& debts, const auto& from, Definitions to, const Block* left) {
    Debts result;
    for (const auto& [op, tokens] : debts) {
      std::set<const Value*> kept = tokens;
      std::erase_if(kept, [&](const Value* token) { return token->block == left; });
      for (auto back = std::ssize(to); back > 0; --back)
        if (tokens.contains(std::to_address(from.end()[-back]))) kept.insert(to.end()[-back].get());
      result.emplace(op, std::move(kept));
    }
    return result;
  }

  static Debts yielded(const Debts& debts, const Block& block, Definitions to) {
    return handed_on(debts, block.terminator().operands, to, &block);
  }

  Debts flow(const Block& block, Debts debts) {
    for (const auto& op : block.ops) {
      gave_up_ = gave_up_ || debts.size() > most_debts;
      if (gave_up_) return {};
      for (const Debt& debt : debts) in_flight_.at(debt.first).cover(times_.of(*op));
      if (op->code == Opcode::wait) std::erase_if(debts, [&](const Debt& debt) { return awaits(*op, debt); });
      else if (is_asynchronous(*op)) debts = issue(*op, debts);
      else if (op->code == Opcode::branch) debts = branch(*op, debts);
      else if (!op->regions.empty()) debts = loop(*op, debts);
    }
    return debts;
  }

  static Debts issue(const Op& op, const Debts& debts) {
    Debts result = {{&op, {op.result()}}};
    for (Debt debt : debts) {
      if (awaits(op, debt)) debt.second.insert(op.result());
      result.insert(std::move(debt));
    }
    return result;
  }

  Debts branch(const Op& op, const Debts& debts) {
    Debts result;
    for (const auto& arm : op.regions) result.merge(yielded(flow(*arm, debts), *arm, op.results));
    return result;
  }

  Debts loop(const Op& op, const Debts& debts) {
    const Block &first = op.region(), &last = *op.regions.back();
    const Definitions carried = Definitions(first.arguments).last(op.results.size());
    Debts& at_start = at_starts_[&op];
    at_start.merge(handed_on(debts, op.operands, carried, nullptr));
    while (true) {
      const Debts after_first = flow(first, at_start);
      const size_t known = at_start.size();
      at_start.merge(yielded(&first == &last ? after_first : flow(last, yielded(after_first, first, last.arguments)),
                             last, carried));
      if (at_start.size() > known) continue;
      return &first == &last ? handed_on(at_start, carried, op.results, &first)
                             : yielded(after_first, first, op.results);
    }
  }

  const Lifetimes& times_;
  std::unordered_map<const Op*, Span>& in_flight_;
  std::unordered_map<const Op*, Debts>
      at_starts_;  // kept, so that an inner loop is not solved anew for each outer trip
  bool gave_up_ = false;
};

}  // namespace

bool is_alias(const Op& op) {
  if (op.code == Opcode::broadcast || op.code == Opcode::reshape || op.code == Opcode::extract) return true;
  return !op.operands.empty() && !op.results.empty() && !op.result()->type.is_tile();
}

Lifetimes::Lifetimes(const Op& phase) {
  number(phase);
  TokenFlow(*this, in_flight_).run(phase);
  std::vector<const Op*> aliases;
  walk(phase.region(), [&](const Op& op) {
    for (const Value* operand : op.operands)
      if (values_.contains(operand)) note_use(op, operand);
    if (is_alias(op) && values_.contains(op.operands[0])) aliases.push_back(&op);
  });
  for (const Op* alias : std::views::reverse(aliases)) values_.at(alias->operands[0]).cover(of(alias->result()));
}

void Lifetimes::number(const Op& op) {
  const int64_t begin = ++clock_;
  for (const auto& region : op.regions) {
    for (const auto& argument : region->arguments) values_[argument.get()] = {begin, begin};
    for (const auto& inner : region->ops) number(*inner);
  }
  if (!op.regions.empty()) ++clock_;
  ops_[&op] = {begin, clock_};
  for (const auto& result : op.results) values_[result.get()] = {clock_, clock_};
}

void Lifetimes::note_use(const Op& op, const Value* value) {
  Span& span = values_.at(value);
  span.cover(op.code == Opcode::copy ? in_flight(op) : Span{of(op).begin, of(op).begin});
  for (const Block* block = op.block; block != value->block; block = block->outer()) {
    const Op& around = *block->parent;
    if (around.code != Opcode::branch) span.cover(around.code == Opcode::async ? in_flight(around) : of(around));
  }
}

}  // namespace tegula::passes
