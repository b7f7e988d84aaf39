#include "runtime/host_code.hpp"

#include <algorithm>
#include <numeric>
#include <unordered_map>
#include <unordered_set>

#include "ir/scalar.hpp"
#include "runtime/program.hpp"

namespace tegula::runtime {

using ir::Opcode;

// Gives each scalar a word, and each view one for each extent.
class HostCode::Translator {
 public:
  Translator(HostCode& code, const ir::Module& module) : code_(code), module_(module) {}

  std::vector<size_t> scalars(std::span<ir::Value* const> values) {
    std::vector<size_t> words;
    for (const ir::Value* value : values) words.push_back(words_.at(value)[0]);
    return words;
  }

  void translate(const ir::Value* value) {
    words_[value] = value->op != nullptr ? result(*value->op) : parameter(value);
  }

 private:
  using Words = std::vector<size_t>;

  size_t constant(Word word) {
    code_.initial_words_.push_back(word);
    return code_.initial_words_.size() - 1;
  }

  size_t step(Opcode code, const Words& operands, DType operand = i64, DType result = i64) {
    Step made{code, operand, result, {}, constant(0)};
    std::ranges::copy(operands, made.operands.begin());
    return code_.steps_.emplace_back(made).target;
  }

  size_t at_least_zero(const ir::Value* extent) { return step(Opcode::max, {words_.at(extent)[0], constant(0)}); }
  size_t start_of(const ir::Value* parameter) const { return first_word(module_, ir::argument_index(parameter)); }

  Words parameter(const ir::Value* value) const {
    if (value->type.is_scalar()) return {start_of(value)};
    Words extents(value->type.rank());
    std::iota(extents.begin(), extents.end(), start_of(value) + 1);
    return extents;
  }

  Words result(const ir::Op& op) {
    if (op.code == Opcode::constant) return {constant(op.attributes[0])};
    if (ir::is_elementwise(op.code))
      return {step(op.code, scalars(op.operands), op.operands.back()->dtype(), op.result()->dtype())};
    const Words& parent = words_.at(op.operands[0]);
    const size_t axis = op.attributes.empty() ? 0 : static_cast<size_t>(op.attributes[0]);
    Words extents = parent;
    switch (op.code) {
      case Opcode::extent: return {parent[axis]};
      case Opcode::stride: return {parent[axis] + parent.size()};
      case Opcode::slice:
        std::ranges::transform(std::span(op.operands).last(parent.size()), extents.begin(),
                               [&](const ir::Value* extent) { return at_least_zero(extent); });
        break;
      case Opcode::index: extents.erase(extents.begin()); break;
      case Opcode::permute:
        std::ranges::transform(op.attributes, extents.begin(),
                               [&](int64_t from) { return parent[static_cast<size_t>(from)]; });
        break;
      case Opcode::split: {
        const size_t inner = constant(op.attributes[1]);
        const size_t ragged = step(Opcode::min, {step(Opcode::rem, {parent[axis], inner}), constant(1)});
        extents[axis] = step(Opcode::add, {step(Opcode::div, {parent[axis], inner}), ragged});
        extents.insert(extents.begin() + op.attributes[0] + 1, inner);
        break;
      }
      default: extents.insert(extents.begin() + op.attributes[0], at_least_zero(op.operands[1]));
    }
    return extents;
  }

  HostCode& code_;
  const ir::Module& module_;
  std::unordered_map<const ir::Value*, Words> words_;
};

HostCode::HostCode(const ir::Module& module) : initial_words_(first_word(module, module.parameters.size())) {
  const ir::Block& body = *module.kernel.body;
  const auto is_outcome = [](const ir::Op& op) { return op.code == Opcode::require || op.code == Opcode::phase; };
  std::unordered_set<const ir::Value*> needed;
  for (auto op = body.ops.rbegin(); op != body.ops.rend(); ++op)
    if (is_outcome(**op) || (!(*op)->results.empty() && needed.contains((*op)->result())))
      needed.insert((*op)->operands.begin(), (*op)->operands.end());

  Translator translator(*this, module);
  for (const auto& parameter : body.arguments) translator.translate(parameter.get());
  for (const auto& op : body.ops) {
    if (is_outcome(*op)) outcomes_.push_back({op.get(), translator.scalars(op->operands)});
    else if (!op->results.empty() && needed.contains(op->result())) translator.translate(op->result());
  }
}

const ir::Op* HostCode::run(Launch& launch) const {
  std::vector<Word> words = initial_words_;
  std::ranges::copy(launch.words, words.begin());
  for (const Step& step : steps_) {
    const std::array operands = {words[step.operands[0]], words[step.operands[1]], words[step.operands[2]]};
    words[step.target] = ir::evaluate(step.code, step.operand, step.result, operands);
  }
  for (const Outcome& outcome : outcomes_) {
    const bool all_positive = std::ranges::all_of(outcome.operands, [&](size_t word) { return words[word] > 0; });
    if (outcome.op->code == Opcode::require) {
      if (!all_positive) return outcome.op;
      continue;
    }
    int64_t& tasks = launch.tasks.emplace_back(all_positive ? 1 : 0);
    for (const size_t count : outcome.operands)
      if (__builtin_mul_overflow(tasks, words[count], &tasks)) return outcome.op;
  }
  return nullptr;
}

}  // namespace tegula::runtime
