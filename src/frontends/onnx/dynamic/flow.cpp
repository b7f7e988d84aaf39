#include "frontends/onnx/dynamic/flow.hpp"

#include "base/shape.hpp"

namespace tegula::onnx {
namespace {

using HostOperator = ValuePtrs (*)(const Call&);

HostOperator host_operator(const std::string& name) {
  static const std::map<std::string_view, HostOperator> table = {
      {"ConcatFromSequence", on_host::ConcatFromSequence},
      {"Identity", [](const Call& call) { return ValuePtrs{call.input(0)}; }},
      {"If", on_host::If},
      {"Loop", on_host::Loop},
      {"Scan", on_host::Scan},
      {"SequenceAt", on_host::SequenceAt},
      {"SequenceConstruct", on_host::SequenceConstruct},
      {"SequenceEmpty", on_host::SequenceEmpty},
      {"SequenceErase", on_host::SequenceErase},
      {"SequenceInsert", on_host::SequenceInsert},
      {"SequenceLength", on_host::SequenceLength},
      {"SplitToSequence", on_host::SplitToSequence},
  };
  expect(table.contains(name), "it takes no sequence");
  return table.at(name);
}

}  // namespace

void run_on_host(Run& run, const NodeSource& node, Frame& frame) {
  try {
    const ValuePtrs results = host_operator(node.op)({run, node, frame});
    expect(results.size() >= node.outputs.size(), "it has {} outputs, but makes {}", node.outputs.size(),
           results.size());
    for (size_t index = 0; index < node.outputs.size(); ++index) frame[node.outputs[index]] = results[index];
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}", node.label(), error.what());
  }
}

ValuePtr Call::optional_input(size_t index) const {
  return index < node.inputs.size() && !node.inputs[index].empty() ? frame.at(node.inputs[index]) : nullptr;
}

ValuePtr Call::input(size_t index) const {
  ValuePtr held = optional_input(index);
  expect(held != nullptr, "input {} is missing", index);
  return held;
}

ValuePtr Call::tensor(size_t index) const {
  expect(!input(index)->sequence, "input {} must be a tensor, not a sequence", index);
  return input(index);
}

int64_t Call::number(const ValuePtr& tensor, std::string_view name) const {
  const Shape shape = values_of(tensor->shape);
  expect(!tensor->sequence, "{} must be a tensor, not a sequence", name);
  expect(!is_float(tensor->dtype) && element_count(shape) == 1, "{} must be one integer or boolean, not {}{}", name,
         tensor->dtype, shape_text(shape));
  return run.read(tensor)[0];
}

size_t Call::axis(int64_t axis, size_t rank) const {
  const auto count = static_cast<int64_t>(rank);
  expect(axis >= -count && axis < count, "axis {} is outside a tensor of rank {}", axis, rank);
  return static_cast<size_t>(axis < 0 ? axis + count : axis);
}

ValuePtr Call::stack(const ValuePtrs& parts, int64_t new_axis, Size count) const {
  Sizes shape = parts[0]->shape;
  const size_t along = axis(new_axis, shape.size() + 1);
  shape.insert(shape.begin() + along, count);
  ValuePtr whole =
      count.value == std::ssize(parts) ? run.allocate(parts[0]->dtype, shape) : run.zeros(parts[0]->dtype, shape);
  for (int64_t index = 0; index < std::ssize(parts); ++index) run.copy(run.part(whole, along, index), parts[index]);
  return whole;
}

}  // namespace tegula::onnx
