#include "ir/statement.hpp"

#include <sstream>

namespace tegula::ir {
namespace {

void each_op(const Module& module, const std::function<void(Op&)>& visit) {
  for (const Function& function : module.functions) walk(*function.body, visit);
  walk(*module.kernel.body, visit);
}

void remove_from(Block& block) {
  std::erase_if(block.ops, [](const auto& op) { return op->code == Opcode::statement; });
  for (const auto& op : block.ops)
    for (const auto& region : op->regions) remove_from(*region);
}

std::string on_one_line(std::string name) {
  std::erase(name, '\n');
  return name;
}

}  // namespace

Statement Statement::of(const Op& op) {
  Statement statement{static_cast<Kind>(op.attributes[0]), op.attributes[1], op.attributes[2], op.attributes[3]};
  std::istringstream lines(op.text);
  std::getline(lines, statement.function);
  statement.names.resize(op.operands.size());
  for (std::string& name : statement.names) std::getline(lines, name);
  statement.values = op.operands;
  return statement;
}

Draft Statement::draft() const {
  std::string text = on_one_line(function);
  for (const std::string& name : names) text += '\n' + on_one_line(name);
  return {Opcode::statement, values, {static_cast<int64_t>(kind), depth, function_line, last_line}, {}, text};
}

bool has_statements(const Module& module) {
  bool found = false;
  each_op(module, [&](const Op& op) { found = found || op.code == Opcode::statement; });
  return found;
}

void remove_statements(Module& module) {
  for (const Function& function : module.functions) remove_from(*function.body);
  remove_from(*module.kernel.body);
}

}  // namespace tegula::ir
