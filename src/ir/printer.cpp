#include <algorithm>
#include <unordered_map>
#include <utility>

#include "ir/spelling.hpp"
#include "ir/text.hpp"
#include "ir/tokens.hpp"

namespace tegula::ir {
namespace {

std::string parameter_text(const Parameter& parameter, size_t index) {
  std::string text = fmt::format(" {} {}", access_names.at(static_cast<size_t>(parameter.access)),
                                 layout_names.at(static_cast<size_t>(parameter.layout)));
  if (parameter.layout == Layout::panels) text += fmt::format(" {}", parameter.panel);
  if (parameter.aligned) text += " aligned";
  if (parameter.overlap_group != static_cast<int>(index)) text += fmt::format(" overlaps {}", parameter.overlap_group);
  if (parameter.is_twin) text += " twin";
  if (parameter.is_settled) text += " settled";
  return text;
}

std::string fixed_text(const Parameter& parameter) {
  std::vector<std::string> numbers;
  for (const std::optional<Word>& number : parameter.fixed) numbers.push_back(number ? std::to_string(*number) : "?");
  return numbers.empty() ? "" : fmt::format(" fixed [{}]", fmt::join(numbers, ", "));
}

// Prints one function.
class Printer {
 public:
  Printer(std::string& text, Style style) : text_(text), style_(style) {}

  void region(const Block& block, int depth, std::span<const Parameter> parameters = {}) {
    if (!block.arguments.empty()) {
      size_t index = 0;
      list(" (", block.arguments, ")", [&](const auto& argument) {
        std::string item = define(*argument) + ": " + type_text(argument->type);
        if (index < parameters.size() && argument->type.is_view()) item += parameter_text(parameters[index], index);
        if (index < parameters.size()) item += fixed_text(parameters[index]);
        ++index;
        return item;
      });
    }
    text_ += " {\n";
    for (const auto& op : block.ops) line(*op, depth + 1);
    indent(depth);
    text_ += '}';
  }

 private:
  void indent(int depth) { text_.append(2 * static_cast<size_t>(depth), ' '); }

  // Prints nothing for an empty list.
  void list(std::string_view before, const auto& items, std::string_view after, const auto& item_text) {
    std::string_view separator = before;
    for (const auto& item : items) {
      text_ += std::exchange(separator, ", ");
      text_ += item_text(item);
    }
    if (!items.empty()) text_ += after;
  }

  void line(const Op& op, int depth) {
    indent(depth);
    list("", op.results, " = ", [&](const auto& result) { return define(*result); });
    text_ += op.info().name;
    // A module that fails to verify must still print.
    list(" ", op.operands, "", [&](const Value* value) { return names_.try_emplace(value, "%?").first->second; });
    const DType type = op.code == Opcode::constant && !op.results.empty() ? op.result()->dtype() : i64;
    list(" [", op.attributes, "]", [&](Word word) { return number_text(word, type); });
    if (!op.text.empty()) text_ += ' ' + quote(op.text);
    list(" : ", op.results, "", [&](const auto& result) { return type_text(result->type); });
    if (style_ == Style::located && !op.location.file.empty())
      text_ += fmt::format(" at {}:{}", quote(op.location.file), op.location.line);
    for (const auto& block : op.regions) region(*block, depth);
    text_ += '\n';
  }

  const std::string& define(const Value& value) {
    const bool named = style_ != Style::canonical && !value.name.empty();
    return names_[&value] = '%' + (named ? unique(value.name) : std::to_string(next_number_++));
  }

  std::string unique(std::string stem) {
    std::ranges::replace_if(stem, [](char letter) { return !is_name_letter(letter); }, '_');
    if (is_digit(stem[0])) stem.insert(0, 1, '_');
    std::string name = stem;
    while (!repeats_.try_emplace(name, 0).second) name = fmt::format("{}.{}", stem, ++repeats_[stem]);
    return name;
  }

  std::string& text_;
  Style style_;
  std::unordered_map<const Value*, std::string> names_;
  std::unordered_map<std::string, int> repeats_;
  int next_number_ = 0;
};

}  // namespace

std::string print(const Module& module, Style style) {
  std::string text;
  for (const Function& function : module.functions) {
    text += "function " + quote(function.name);
    if (function.depth != 0) text += fmt::format(" depth {}", function.depth);
    Printer(text, style).region(*function.body, 0);
    text += "\n\n";
  }
  text += "kernel";
  if (style != Style::canonical && !module.kernel.name.empty()) text += ' ' + quote(module.kernel.name);
  if (!module.vectorises) text += " scalar";
  if (module.is_strict) text += " strict";
  if (module.is_rough) text += " rough";
  if (!module.contracts) text += " uncontracted";
  if (module.allows_tf32) text += " tf32";
  Printer(text, style).region(*module.kernel.body, 0, module.parameters);
  return text + '\n';
}

}  // namespace tegula::ir
