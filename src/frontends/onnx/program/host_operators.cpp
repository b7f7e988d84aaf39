#include "frontends/onnx/program/host_operators.hpp"

#include <algorithm>

namespace tegula::onnx {

HostResults import_on_host(BlockImporter& block, const NodeSource& node) {
  static const std::map<std::string_view, HostResults (*)(const HostNode&)> table = {
      {"ConcatFromSequence", on_host::ConcatFromSequence},
      {"Identity", [](const HostNode& identity) { return HostResults(Helds{identity.input(0)}); }},
      {"If", on_host::If},
      {"Loop", on_host::Loop},
      {"Scan", on_host::Scan},
      {"SequenceAt", on_host::SequenceAt},
      {"SequenceConstruct", on_host::SequenceConstruct},
      {"SequenceEmpty", on_host::SequenceConstruct},
      {"SequenceErase", on_host::SequenceErase},
      {"SequenceInsert", on_host::SequenceInsert},
      {"SequenceLength", on_host::SequenceLength},
      {"SplitToSequence", on_host::SplitToSequence},
  };
  try {
    expect(table.contains(node.op), "it takes no sequence");
    HostResults made = table.at(node.op)({block, node});
    if (!made || std::ranges::any_of(*made, &Type::is_impossible, &Held::type)) return std::nullopt;
    expect(made->size() >= node.outputs.size(), "it has {} outputs, but makes {}", node.outputs.size(), made->size());
    return made;
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}", node.label(), error.what());
  }
}

bool takes_any_rank(const NodeSource& node) {
  return node.op == "If" || node.op == "Loop" || node.op == "Identity" || node.op.starts_with("Sequence");
}

const Held& HostNode::input(size_t index) const {
  expect(has_input(index), "input {} is missing", index);
  return block.held(source.inputs[index]);
}

const Held& HostNode::tensor(size_t index) const {
  expect(!input(index).type.is_sequence, "input {} must be a tensor, not a sequence", index);
  return input(index);
}

std::optional<host::Register> HostNode::stored(size_t index) const {
  return has_input(index) ? std::optional(block.stored(tensor(index))) : std::nullopt;
}

}  // namespace tegula::onnx
