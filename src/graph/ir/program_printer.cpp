#include <fmt/ranges.h>

#include "base/shape.hpp"
#include "graph/ir/program.hpp"

namespace tegula::graph::host {
namespace {

constexpr std::array reading_names = {"counts", "offsets", "bounds"};
constexpr std::array sequence_op_names = {"construct", "insert", "erase", "at", "split", "unstack", "join", "stack"};

std::string list(const Registers& registers) {
  return registers.empty() ? "" : fmt::format("r{}", fmt::join(registers, ", r"));
}

std::string assigned(const Registers& registers) { return registers.empty() ? "" : list(registers) + " = "; }

std::string places(const std::vector<Setting>& settings) {
  std::vector<size_t> all;
  for (const Setting& setting : settings) all.push_back(setting.place);
  return fmt::format("[{}]", fmt::join(all, ", "));
}

std::string braced(std::string_view lines) {
  std::string text = "{\n";
  while (!lines.empty()) {
    const size_t end = lines.find('\n');
    text += fmt::format("  {}\n", lines.substr(0, end));
    lines.remove_prefix(end == std::string_view::npos ? lines.size() : end + 1);
  }
  return text + "}";
}

struct Printer {
  const std::function<std::string(Graph)>& print_graph;

  std::string lines(Block& block) const {
    std::string text;
    for (Instruction& instruction : block.instructions) {
      if (!instruction.origin.empty()) text += fmt::format("// {:?}\n", instruction.origin);
      text += std::visit(*this, instruction.op) + "\n";
    }
    return block.results.empty() ? text : text + "yield " + list(block.results) + "\n";
  }

  std::string operator()(Segment& segment) const {
    return fmt::format("{}segment({}) with symbols {} {}", assigned(segment.outputs), list(segment.inputs),
                       dims_text(segment.symbols), braced(print_graph(std::move(segment.graph))));
  }
  std::string operator()(const Fill& fill) const {
    return fmt::format("r{} = {}{} of {}", fill.to, fill.dtype, shape_text(fill.shape), dims_text(fill.elements));
  }
  std::string operator()(const Read& read) const {
    return fmt::format("read r{}{} as {}", read.from, places(read.elements),
                       reading_names.at(static_cast<size_t>(read.reading)));
  }
  std::string operator()(const Measure& measure) const {
    return fmt::format("measure r{} along {}", measure.from, places(measure.axes));
  }
  std::string operator()(const Release& release) const { return "release " + list(release.registers); }
  std::string operator()(const Refuse& refuse) const { return fmt::format("refuse {:?}", refuse.message); }
  std::string operator()(Switch& choice) const {
    std::string text = fmt::format("{}switch r{}", assigned(choice.results), choice.selector);
    for (size_t index = 0; const auto& [number, dtype] : choice.cases)
      text += fmt::format(" case {}{} {}", dtype ? fmt::format("{} of rank ", *dtype) : "", number,
                          braced(lines(choice.arms[index++])));
    return fmt::format("{} else {}", text, braced(lines(choice.arms.back())));
  }
  std::string operator()(Loop& loop) const {
    std::string text = fmt::format("{}loop({})", assigned(loop.results), list(loop.initial));
    for (const Loop::Sliced& sliced : loop.sliced) text += fmt::format(" over r{} along {}", sliced.whole, sliced.axis);
    if (loop.limit) text += fmt::format(" at most r{}", *loop.limit);
    if (loop.starts) text += fmt::format(" if r{}", *loop.starts);
    return fmt::format("{} with arguments from r{} {}", text, loop.body.first_register, braced(lines(loop.body)));
  }
  std::string operator()(const SequenceOp& op) const {
    return fmt::format("r{} = sequence.{}({})", op.result, sequence_op_names.at(static_cast<size_t>(op.kind)),
                       list(op.operands));
  }
};

}  // namespace

std::string print(Program program, const std::function<std::string(Graph)>& print_graph) {
  return Printer{print_graph}.lines(program.body);
}

}  // namespace tegula::graph::host
