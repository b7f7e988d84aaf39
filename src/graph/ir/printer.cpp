#include <algorithm>
#include <map>

#include "graph/ir/dim_terms.hpp"
#include "graph/ir/text.hpp"
#include "ir/tokens.hpp"

namespace tegula::graph {
namespace {

// A formula that is nested deeper gets a name. Written out in full, it could be exponentially long.
constexpr int deepest_inline_formula = 2;

std::string symbol_text(const std::string& name) {
  const bool is_plain = !name.empty() && !ir::is_digit(name[0]) && std::ranges::all_of(name, ir::is_name_letter) &&
                        std::ranges::count(formula_names, name) == 0;
  return is_plain ? name : ir::quote(name);
}

std::string joined(const auto& items, const auto& text_of) {
  std::string text;
  for (const auto& item : items) text += (text.empty() ? "" : ", ") + text_of(item);
  return text;
}

// Each line is put together before it is added, since a formula in it may first need a line of its own.
class Printer {
 public:
  std::string print(const Graph& graph) && {
    if (!graph.symbols.empty()) add_line("symbols " + joined(graph.symbols, symbol_text));
    for (const auto& node : graph.nodes) add_line(node_text(*node, graph));
    for (const Guard& guard : graph.guards)
      add_line(fmt::format("guard {} {}", text_of(guard.holds), ir::quote(guard.message)));
    for (const auto& [name, value, any_order, strides] : graph.outputs)
      add_line(fmt::format("output {} %{}{}", ir::quote(name), value->id, any_order ? " any_order" : ""));
    return std::move(text_);
  }

 private:
  void add_line(const std::string& line) { text_ += line + '\n'; }

  std::string node_text(const Node& node, const Graph& graph) {
    const auto* elementwise = std::get_if<attr::Elementwise>(&node.attributes);
    const bool has_code = elementwise != nullptr && !elementwise->custom;
    std::string text =
        fmt::format("%{} = {}", node.id, has_code ? ir::info(elementwise->code).name : info(node.op).name);
    if (!node.operands.empty())
      text += ' ' + joined(node.operands, [](Value operand) { return fmt::format("%{}", operand->id); });
    if (node.op == Op::input) {
      // A stand-in has no name.
      if (const int64_t place = node.as<attr::Input>().place; place >= 0)
        text += ' ' + ir::quote(graph.inputs[place].name);
    } else if (node.op == Op::known) {
      const auto element_text = [&](const Dim& element) {
        return element.is_constant() ? ir::number_text(element.evaluate({}), node.dtype) : text_of(element);
      };
      text += fmt::format(" [{}]", joined(node.elements(), element_text));
    } else {
      text += attributes_text(node);
    }
    return fmt::format("{} : {}{}", text, node.dtype, text_of(node.shape));
  }

  // An attribute that is not set is left out. A reduction is always shown.
  std::string attributes_text(const Node& node) {
    std::map<std::string_view, std::string> unset;
    const Attributes blank = info(node.op).blank();
    for_each_field(blank, [&](std::string_view name, const auto& field) { unset[name] = text_of(field); });
    std::string text;
    for_each_field(node.attributes, [&](std::string_view name, const auto& field) {
      if (const std::string value = text_of(field); value != unset.at(name) || name == "reduction")
        text += fmt::format(" {}={}", name, value);
    });
    return text;
  }

  static std::string text_of(int64_t number) { return std::to_string(number); }
  static std::string text_of(bool flag) { return flag ? "true" : "false"; }
  static std::string text_of(double number) { return fmt::format("{}", number); }
  static std::string text_of(Reduction reduction) { return std::string(reduction_names.at(size_t(reduction))); }
  static std::string text_of(const std::shared_ptr<const Custom>& custom) {
    return custom ? ir::quote(custom->name) : "";
  }
  template <class Enum>
    requires std::is_enum_v<Enum>
  static std::string text_of(Enum choice) {
    return std::to_string(static_cast<int>(choice));
  }
  // A struct is the list of its members.
  template <class Struct>
    requires requires(const Struct& own) { Struct::fields(own, [](auto&&...) {}); }
  std::string text_of(const Struct& own) {
    std::vector<std::string> members;
    Struct::fields(own,
                   [&](std::string_view /*name*/, const auto& member) { members.push_back(this->text_of(member)); });
    return '[' + joined(members, std::identity()) + ']';
  }
  template <std::ranges::range List>
  std::string text_of(const List& list) {
    return '[' + joined(list, [this](const auto& item) { return this->text_of(item); }) + ']';
  }

  std::string text_of(const Dim& dim) {
    std::string text;
    for (const auto& [coefficient, factors] : terms_of(dim)) {
      std::string term = std::to_string(coefficient);
      if (!text.empty()) text += coefficient < 0 ? " - " : " + ";
      if (!text.empty() && coefficient < 0) term.erase(0, 1);
      for (const auto& factor : factors) term += '*' + atom_text(*factor);
      text += term.starts_with("1*") ? term.substr(2) : term;
    }
    return text.empty() ? "0" : text;
  }

  std::string atom_text(const Dim::Atom& atom) {
    if (atom.kind == Dim::Atom::Kind::symbol) return symbol_text(atom.name);
    if (const auto named = formulas_.find(&atom); named != formulas_.end()) return named->second;
    std::string text = fmt::format("{}({})", formula_names.at(size_t(atom.kind)),
                                   joined(atom.operands, [this](const Dim& operand) { return text_of(operand); }));
    if (atom.depth <= deepest_inline_formula) return text;
    const std::string name = fmt::format("%e{}", formulas_.size());
    add_line(fmt::format("extent {} = {}", name, text));
    return formulas_[&atom] = name;
  }

  std::string text_;
  std::map<const Dim::Atom*, std::string> formulas_;
};

}  // namespace

std::string print(const Graph& graph) { return Printer().print(graph); }

}  // namespace tegula::graph
