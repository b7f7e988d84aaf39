#include "runtime/reports.hpp"

#include <cstdio>

namespace tegula::runtime {
namespace {

// Nested brackets, as NumPy has them, on one line.
std::string tile_text(std::span<const Word> elements, std::span<const int64_t> shape, DType type) {
  if (shape.empty()) return word_text(elements[0], type);
  const size_t part = elements.size() / static_cast<size_t>(shape[0]);
  std::string text;
  for (size_t first = 0; first < elements.size(); first += part)
    text += (first == 0 ? "[" : ", ") + tile_text(elements.subspan(first, part), shape.subspan(1), type);
  return text + ']';
}

}  // namespace

const ir::Op& site_op(const ir::Module& module, int64_t site) {
  const ir::Op* found = nullptr;
  const auto look = [&](const ir::Op& op) {
    if (op.info().family == ir::Family::report && op.attributes[0] == site) found = &op;
  };
  for (const ir::Function& function : module.functions) ir::walk(*function.body, look);
  ir::walk(*module.kernel.body, look);
  if (found == nullptr) fail(ErrorKind::internal, "kernel \"{}\" has no site {}", module.kernel.name, site);
  return *found;
}

void fail_check(const Launch& launch, int64_t site, int64_t task) {
  const ir::Module& module = launch.executable->module;
  const ir::Op& op = site_op(module, site);
  if (!launch.label.empty()) fail(ErrorKind::fault, "{}: {}", launch.label, op.text);
  fail(ErrorKind::fault, op.location, "kernel \"{}\" failed a check in task {}: {}", module.kernel.name, task, op.text);
}

void fail_deadlock(const Launch& launch, Waiting waiting, Waiting missing) {
  const ir::Module& module = launch.executable->module;
  std::vector<Location> barriers;
  ir::walk(*module.kernel.body, [&](const ir::Op& op) {
    if (op.code == ir::Opcode::barrier) barriers.push_back(op.location);
  });
  fail(ErrorKind::fault, barriers[waiting.barrier],
       "kernel \"{}\" is in a deadlock: task {} waits at this barrier, but task {} {}", module.kernel.name,
       waiting.task, missing.task,
       missing.barrier < 0 ? "has ended" : fmt::format("waits at the one at line {}", barriers[missing.barrier].line));
}

void print_site(const Launch& launch, int64_t site, std::span<const std::vector<Word>> values) {
  const ir::Op& op = site_op(launch.executable->module, site);
  std::string line;
  std::string_view format = op.text;
  for (size_t index = 0; index < values.size(); ++index) {
    const size_t hole = format.find("{}");
    line += format.substr(0, hole);
    format = hole == std::string_view::npos ? "" : format.substr(hole + 2);
    if (hole == std::string_view::npos && !line.empty() && line.back() != ' ') line += ' ';
    line += tile_text(values[index], op.operands[index]->shape(), op.operands[index]->dtype());
  }
  line.append(format) += '\n';
  std::fwrite(line.data(), 1, line.size(), stdout);
  std::fflush(stdout);
}

}  // namespace tegula::runtime
