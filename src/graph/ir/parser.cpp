#include <algorithm>
#include <map>

#include "graph/ir/text.hpp"
#include "graph/ir/verifier.hpp"
#include "ir/tokens.hpp"

namespace tegula::graph {
namespace {

// The parser recurses into formulas. The printer names those that are deep.
constexpr int deepest_formula = 64;

// Nodes are taken as they are written: nothing is folded or merged.
class Parser {
 public:
  Parser(std::string_view text, const std::string& file) : tokens_(text, file) {}

  Graph parse() && {
    for (tokens_.skip_line_ends(); !tokens_.next().empty(); tokens_.skip_line_ends()) {
      if (tokens_.accept("symbols")) read_symbols();
      else if (tokens_.accept("extent")) read_named_formula();
      else if (tokens_.accept("guard")) graph_.guards.push_back({formula(), tokens_.string()});
      else if (tokens_.accept("output"))
        graph_.outputs.push_back({tokens_.string(), value(), tokens_.accept("any_order")});
      else read_node();
      if (!tokens_.next().empty()) tokens_.expect("\n");
    }
    if (const std::string fault = calls_fault(graph_); !fault.empty())
      fail(ErrorKind::file, tokens_.location(), "{}", fault);
    return std::move(graph_);
  }

 private:
  // Takes the next token, and gives what the map has for it.
  template <class T>
  T look_up(const std::map<std::string, T, std::less<>>& defined, std::string_view what) {
    const auto found = defined.find(tokens_.next());
    return tokens_.take_as(found != defined.end() ? std::optional(found->second) : std::nullopt, what);
  }

  // Takes a name that is being defined, and the `=` after it.
  std::string new_name() {
    std::string name(tokens_.next());
    if (!name.starts_with('%') || values_.contains(name) || formulas_.contains(name)) tokens_.expected("a new %name");
    tokens_.take();
    tokens_.expect("=");
    return name;
  }

  Value value() { return look_up(values_, "a value that is defined above"); }

  void list(const std::function<void()>& read_item) {
    tokens_.expect("[");
    for (bool is_first = true; !tokens_.accept("]"); is_first = false) {
      if (!is_first) tokens_.expect(",");
      read_item();
    }
  }

  // ---- Extents

  std::string symbol_name() {
    if (tokens_.at_string()) return tokens_.string();
    if (tokens_.next().empty() || !std::ranges::all_of(tokens_.next(), ir::is_name_letter))
      tokens_.expected("an extent");
    return std::string(tokens_.take());
  }

  void read_symbols() {
    do graph_.symbols.push_back(symbol_name());
    while (tokens_.accept(","));
  }

  void read_named_formula() {
    const std::string name = new_name();
    formulas_.emplace(name, formula());
  }

  Dim formula(int depth = 0) {
    Dim sum = term(depth);
    while (tokens_.next() == "+" || tokens_.next() == "-") {
      const int64_t sign = tokens_.take() == "+" ? 1 : -1;
      sum = sum + sign * term(depth);
    }
    return sum;
  }

  Dim term(int depth) {
    Dim all = factor(depth);
    while (tokens_.accept("*")) all = all * factor(depth);
    return all;
  }

  Dim factor(int depth) {
    if (depth > deepest_formula) tokens_.expected("a formula that is nested less deeply");
    if (ir::number_from<int64_t>(tokens_.next())) return tokens_.integer<int64_t>();
    if (tokens_.next().starts_with('%')) return look_up(formulas_, "an extent that is defined above");
    constexpr Dim (*functions[])(const Dim&, const Dim&) = {nullptr, floor_div, minimum, maximum, broadcast_extent};
    for (size_t kind = 1; kind < formula_names.size(); ++kind) {
      if (!tokens_.accept(formula_names.at(kind))) continue;
      tokens_.expect("(");
      Dim result = formula(depth + 1);
      while (tokens_.accept(",")) result = functions[kind](result, formula(depth + 1));
      tokens_.expect(")");
      return result;
    }
    const Location location = tokens_.location();
    const std::string name = symbol_name();
    const auto found = std::ranges::find(graph_.symbols, name);
    if (found == graph_.symbols.end()) fail(ErrorKind::file, location, "{} is not among the symbols", ir::quote(name));
    return Dim::symbol(static_cast<size_t>(found - graph_.symbols.begin()), name);
  }

  // ---- Attributes

  void read(int64_t& number) { number = tokens_.integer<int64_t>(); }
  void read(bool& flag) { flag = tokens_.take_as(ir::word_from(tokens_.next(), boolean), "true or false") != 0; }
  void read(double& number) { number = tokens_.take_as(ir::number_from<double>(tokens_.next()), "a number"); }
  void read(Dim& dim) { dim = formula(); }
  void read(std::shared_ptr<const Custom>& custom) {
    const std::string name = tokens_.string();
    custom = customs_.try_emplace(name, std::make_shared<Custom>(Custom{name})).first->second;
  }
  void read(Reduction& reduction) {
    const auto* found = std::ranges::find(reduction_names, tokens_.next());
    if (found == reduction_names.end()) tokens_.expected("a reduction");
    tokens_.take();
    reduction = static_cast<Reduction>(found - reduction_names.begin());
  }
  template <class Enum>
    requires std::is_enum_v<Enum>
  void read(Enum& choice) {
    choice = static_cast<Enum>(tokens_.integer<std::uint8_t>());
  }
  template <class Struct>
    requires requires(Struct& own) { Struct::fields(own, [](auto&&...) {}); }
  void read(Struct& own) {
    std::string_view before = "[";
    Struct::fields(own, [&](std::string_view /*name*/, auto& member) {
      tokens_.expect(std::exchange(before, ","));
      this->read(member);
    });
    tokens_.expect("]");
  }
  template <class Item>
  void read(std::vector<Item>& items) {
    items.clear();
    list([&] { read(items.emplace_back()); });
  }
  void read(std::array<int64_t, 2>& pair) {
    tokens_.expect("[");
    read(pair[0]);
    tokens_.expect(",");
    read(pair[1]);
    tokens_.expect("]");
  }

  void read_attributes(Node& node) {
    while (tokens_.next() != ":") {
      bool is_read = false;
      for_each_field(node.attributes, [&](std::string_view name, auto& field) {
        if (is_read || !tokens_.accept(name)) return;
        tokens_.expect("=");
        read(field);
        is_read = true;
      });
      if (!is_read) tokens_.expected(fmt::format("':' or an attribute of {}", info(node.op).name));
    }
  }

  // ---- Nodes

  // A name that both IRs have, such as `reshape`, is the graph's op.
  void read_op(Node& node) {
    const auto own = std::ranges::find(op_table(), tokens_.next(), &OpInfo::name);
    const std::optional<ir::Opcode> code = ir::opcode_named(tokens_.next());
    if (own == op_table().end() && !(code && ir::is_elementwise(*code))) tokens_.expected("an op");
    tokens_.take();
    node.op = own != op_table().end() ? static_cast<Op>(own - op_table().begin()) : Op::elementwise;
    node.attributes = own != op_table().end() ? own->blank() : attr::Elementwise{code.value()};
  }

  void read_type(Node& node) {
    tokens_.expect(":");
    node.dtype = tokens_.take_as(dtype_named(tokens_.next()), "an element type");
    read(node.shape);
  }

  // How to read them depends on the type, which comes after them. So they are read twice.
  void read_elements_and_type(Node& node) {
    const ir::Tokens start = tokens_;
    while (!tokens_.next().empty() && tokens_.next() != ":" && tokens_.next() != "\n") tokens_.take();
    read_type(node);
    const ir::Tokens end = std::exchange(tokens_, start);
    Dims& elements = std::get<attr::Known>(node.attributes).elements;
    list([&] {
      const bool is_word =
          is_float(node.dtype) || node.dtype == u64 || tokens_.next() == "true" || tokens_.next() == "false";
      elements.push_back(is_word ? tokens_.take_as(ir::word_from(tokens_.next(), node.dtype), "an element")
                                 : formula());
    });
    tokens_.expect(":");
    tokens_ = end;
  }

  void read_node() {
    const Location location = tokens_.location();
    const std::string name = new_name();
    auto node = std::make_unique<Node>();
    read_op(*node);
    if (tokens_.next().starts_with('%')) {
      do node->operands.push_back(value());
      while (tokens_.accept(","));
    }
    if (node->op == Op::input) {
      const bool is_named = tokens_.at_string();
      node->attributes = attr::Input{is_named ? std::ssize(graph_.inputs) : -1 - std::ssize(graph_.nodes)};
      if (is_named) graph_.inputs.push_back({tokens_.string(), node.get()});
      read_type(*node);
    } else if (node->op == Op::known) {
      read_elements_and_type(*node);
    } else {
      read_attributes(*node);
      read_type(*node);
    }
    if (const std::string fault = fault_of(*node); !fault.empty()) fail(ErrorKind::file, location, "{}", fault);
    values_.emplace(name, graph_.append(std::move(node)));
  }

  ir::Tokens tokens_;
  Graph graph_;
  std::map<std::string, Value, std::less<>> values_;
  std::map<std::string, Dim, std::less<>> formulas_;
  std::map<std::string, std::shared_ptr<const Custom>> customs_;
};

}  // namespace

Graph parse(std::string_view text, const std::string& file) { return Parser(text, file).parse(); }

}  // namespace tegula::graph
