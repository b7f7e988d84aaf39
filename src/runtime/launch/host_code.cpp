#include "runtime/launch/host_code.hpp"

#include <algorithm>
#include <unordered_map>

#include "ir/scalar.hpp"
#include "runtime/launch/program.hpp"

namespace tegula::runtime {

using ir::Opcode;

HostCode::HostCode(const ir::Module& module) : initial_words_(first_word(module, module.parameters.size())) {
  const ir::Block& body = *module.kernel.body;
  std::unordered_map<const ir::Value*, size_t> word_of;
  for (size_t index = 0; index < body.arguments.size(); ++index)
    word_of[body.argument(index)] = first_word(module, index);

  for (const auto& op : std::span(body.ops).first(body.ops.size() - 1)) {
    std::vector<size_t> operands;
    for (const ir::Value* operand : op->operands) operands.push_back(word_of.at(operand));
    if (op->code == Opcode::require || op->code == Opcode::phase) {
      outcomes_.push_back({op.get(), operands});
    } else if (op->code == Opcode::extent || op->code == Opcode::stride) {
      const size_t extents = op->code == Opcode::stride ? op->operands[0]->type.rank() : 0;
      word_of[op->result()] = operands[0] + 1 + extents + static_cast<size_t>(op->attributes[0]);
    } else {
      const size_t target = word_of[op->result()] = initial_words_.size();
      initial_words_.push_back(ir::uniform_constant(op->result()).value_or(0));
      if (op->code == Opcode::constant) continue;
      Step step{op->code, op->operands.back()->dtype(), op->result()->dtype(), {}, target};
      std::ranges::copy(operands, step.operands.begin());
      steps_.push_back(step);
    }
  }
}

std::optional<HostCode::Refusal> HostCode::run(Launch& launch) const {
  std::vector<Word> words = initial_words_;
  std::ranges::copy(launch.words, words.begin());
  for (const Step& step : steps_) {
    const std::array operands = {words[step.operands[0]], words[step.operands[1]], words[step.operands[2]]};
    words[step.target] = ir::evaluate(step.code, step.operand, step.result, operands);
  }
  for (const Outcome& outcome : outcomes_) {
    const bool all_positive = std::ranges::all_of(outcome.operands, [&](size_t word) { return words[word] > 0; });
    const ir::Op& op = *outcome.op;
    if (op.code == Opcode::require) {
      if (!all_positive) return Refusal{op.location, op.text};
      continue;
    }
    int64_t& tasks = launch.tasks.emplace_back(all_positive ? 1 : 0);
    for (const size_t count : outcome.operands)
      if (__builtin_mul_overflow(tasks, words[count], &tasks))
        return Refusal{op.location, "a loop has 2^63 tasks or more"};
    if (const Shape& gang = op.attributes; tasks % element_count(gang) != 0)
      return Refusal{op.location, fmt::format("the tasks must fill whole gangs of {} x {} cores, got {} tasks", gang[0],
                                              gang[1], tasks)};
  }
  return std::nullopt;
}

}  // namespace tegula::runtime
