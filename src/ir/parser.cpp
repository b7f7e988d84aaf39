#include <algorithm>
#include <unordered_map>

#include "ir/spelling.hpp"
#include "ir/text.hpp"
#include "ir/tokens.hpp"
#include "ir/verifier.hpp"

namespace tegula::ir {
namespace {

class Parser {
 public:
  Parser(std::string_view text, const std::string& file) : tokens_(text, file) {}

  Module module() {
    Module module;
    for (tokens_.skip_line_ends(); tokens_.accept("function"); tokens_.skip_line_ends()) {
      Function& function = module.functions.emplace_back();
      function.name = tokens_.string();
      if (tokens_.accept("depth")) function.depth = tokens_.integer<int64_t>();
      region(*function.body, 0);
    }
    if (!tokens_.accept("kernel")) tokens_.expected("'function' or 'kernel'");
    if (tokens_.at_string()) module.kernel.name = tokens_.string();
    module.vectorises = !tokens_.accept("scalar");
    module.is_strict = tokens_.accept("strict");
    module.is_rough = tokens_.accept("rough");
    module.contracts = !tokens_.accept("uncontracted");
    module.allows_tf32 = tokens_.accept("tf32");
    region(*module.kernel.body, 0, &module.parameters);
    tokens_.skip_line_ends();
    tokens_.expect("");
    return module;
  }

 private:
  // Items with commas between, up to and including `close`. Lines may break anywhere between them.
  void enclosed_list(std::string_view close, const auto& item) {
    tokens_.skip_line_ends();
    for (bool first = true; !tokens_.accept(close); first = false) {
      if (!first && !tokens_.accept(",")) tokens_.expected(fmt::format("',' or '{}'", close));
      tokens_.skip_line_ends();
      item();
      tokens_.skip_line_ends();
    }
  }

  void region(Block& block, int depth, std::vector<Parameter>* parameters = nullptr) {
    if (depth > max_nesting)
      fail(ErrorKind::file, tokens_.location(), "regions may be nested at most {} deep", max_nesting);
    const size_t outer_names = defined_.size();
    if (tokens_.accept("(")) {
      enclosed_list(")", [&] {
        const Location location = tokens_.location();
        const std::string_view argument = name();
        tokens_.expect(":");
        Value* value = block.add_argument(type());
        define(argument, value, location);
        if (parameters != nullptr) parameters->push_back(parameter(value->type, parameters->size()));
      });
    }
    tokens_.expect("{");
    for (tokens_.skip_line_ends(); tokens_.next() != "}"; tokens_.skip_line_ends()) op(block, depth);
    if (block.ops.empty()) tokens_.expected("'yield'");
    tokens_.take();
    for (; defined_.size() > outer_names; defined_.pop_back()) values_.erase(defined_.back());
  }

  void op(Block& block, int depth) {
    Op& op = *block.ops.emplace_back(std::make_unique<Op>());
    op.block = &block;
    const Location line = op.location = tokens_.location();
    std::vector<std::string_view> results;
    if (at_name()) {
      do results.push_back(name());
      while (tokens_.accept(","));
      tokens_.expect("=");
    }
    op.code = tokens_.take_as(opcode_named(tokens_.next()), "the name of an op");
    if (at_name()) {
      do op.operands.push_back(operand());
      while (tokens_.accept(","));
    }
    std::vector<std::string_view> attributes;
    if (tokens_.accept("[")) enclosed_list("]", [&] { attributes.push_back(tokens_.take()); });
    if (tokens_.at_string()) op.text = tokens_.string();
    for (size_t index = 0; index < results.size(); ++index) {
      tokens_.expect(index == 0 ? ":" : ",");
      op.add_result(type());
    }
    const DType dtype = op.code == Opcode::constant && !results.empty() ? op.result()->dtype() : i64;
    for (const std::string_view attribute : attributes) {
      const std::optional<Word> word = word_from(attribute, dtype);
      if (!word) fail(ErrorKind::file, line, "'{}' is not a number that {} holds", attribute.substr(0, 40), dtype);
      op.attributes.push_back(*word);
    }
    if (tokens_.accept("at")) {
      const std::string file = tokens_.string();
      tokens_.expect(":");
      op.location = Location(file, tokens_.integer<int>());
    }
    while (tokens_.next() == "(" || tokens_.next() == "{") region(op.add_region(), depth + 1);
    if (tokens_.next() != "}") tokens_.expect("\n");
    for (size_t index = 0; index < results.size(); ++index) define(results[index], op.result(index), line);
  }

  Type type() {
    Type type;
    type.writable = tokens_.accept("mut");
    if (tokens_.accept("view")) type.kind = Type::Kind::view;
    else if (tokens_.accept("window")) type.kind = Type::Kind::window;
    else if (type.writable) tokens_.expected("'view' or 'window'");
    else type.kind = Type::Kind::tile;
    if (!type.is_tile()) tokens_.expect("<");
    type.dtype = tokens_.take_as(dtype_named(tokens_.next()), "an element type");
    if (tokens_.accept("[")) {
      enclosed_list("]", [&] {
        if (tokens_.next().starts_with('-')) tokens_.expected("an extent");
        type.shape.push_back(tokens_.accept("?") ? dynamic : tokens_.integer<int64_t>());
      });
    }
    if (!type.is_tile()) tokens_.expect(">");
    return type;
  }

  template <class Enumeration>
  Enumeration choice(std::span<const std::string_view> names, Enumeration otherwise) {
    for (size_t index = 0; index < names.size(); ++index)
      if (tokens_.accept(names[index])) return static_cast<Enumeration>(index);
    return otherwise;
  }

  std::vector<std::optional<Word>> fixed_numbers() {
    std::vector<std::optional<Word>> numbers;
    if (!tokens_.accept("fixed")) return numbers;
    tokens_.expect("[");
    enclosed_list(
        "]", [&] { numbers.push_back(tokens_.accept("?") ? std::nullopt : std::optional(tokens_.integer<Word>())); });
    return numbers;
  }

  Parameter parameter(const Type& type, size_t index) {
    Parameter parameter;
    if (!type.is_view()) return {.fixed = fixed_numbers()};
    parameter.access = choice(access_names, type.writable ? Access::in_out : Access::in);
    parameter.layout = choice(layout_names, Layout::strided);
    if (parameter.layout == Layout::panels) parameter.panel = tokens_.integer<int64_t>();
    parameter.aligned = tokens_.accept("aligned");
    parameter.overlap_group = tokens_.accept("overlaps") ? tokens_.integer<int>() : static_cast<int>(index);
    parameter.is_twin = tokens_.accept("twin");
    parameter.is_settled = tokens_.accept("settled");
    parameter.fixed = fixed_numbers();
    return parameter;
  }

  bool at_name() const { return tokens_.next().starts_with('%') && tokens_.next().size() > 1; }

  std::string_view name() {
    if (!at_name()) tokens_.expected("a %name");
    return tokens_.take();
  }

  Value* operand() {
    const std::string_view used = name();
    const auto found = values_.find(used);
    if (found == values_.end()) fail(ErrorKind::file, tokens_.location(), "{} is not defined here", used);
    return found->second;
  }

  void define(std::string_view name, Value* value, Location location) {
    if (!values_.emplace(name, value).second) fail(ErrorKind::file, location, "{} is already defined", name);
    defined_.push_back(name);
    if (!is_digit(name[1])) value->name = name.substr(1);
  }

  Tokens tokens_;
  std::unordered_map<std::string_view, Value*> values_;  // those in scope
  std::vector<std::string_view> defined_;                // the same, in order
};

}  // namespace

Module parse(std::string_view text, const std::string& file) {
  Module module = Parser(text, file).module();
  verify(module);
  return module;
}

}  // namespace tegula::ir
