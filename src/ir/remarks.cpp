#include "ir/remarks.hpp"

#include <set>

namespace tegula::ir {

Remarks refuse_all(const Module& module, std::string_view why) {
  Remarks remarks;
  const auto add = [&](const Op& op) {
    if (op.code == Opcode::loop || op.code == Opcode::loop_while || op.code == Opcode::items)
      remarks.push_back({op.location, fmt::format("not vectorised: {}", why)});
  };
  for (const Function& function : module.functions) walk(*function.body, add);
  walk(*module.kernel.body, add);
  return remarks;
}

std::string remarks_text(const Remarks& remarks) {
  std::set<std::tuple<std::string_view, int, std::string_view>> lines;
  for (const Remark& remark : remarks) lines.emplace(remark.location.file, remark.location.line, remark.text);
  std::string all;
  for (const auto& [file, line, text] : lines) all += fmt::format("{}:{}: {}\n", file, line, text);
  return all;
}

}  // namespace tegula::ir
