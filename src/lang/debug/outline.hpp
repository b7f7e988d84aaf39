#pragma once

// A source file's functions, statements and declared names, as far as its brackets and a few keywords show them.

#include <deque>
#include <map>
#include <string>
#include <vector>

#include "lang/debug/tokens.hpp"

namespace tegula::lang {

class Outline {
 public:
  // Both ends are included.
  struct Range {
    Position begin, end;

    bool contains(Position position) const { return begin <= position && position <= end; }
  };

  // How many tiles, views or tokens a variable holds.
  enum class Holds : std::uint8_t { none, one, several, unknown };

  struct Name {
    std::string text;
    Holds holds = Holds::none;
    bool is_reference = false;
  };

  struct Function {
    std::string name;  // empty for a lambda that is not assigned to a variable
    Range body;
    std::vector<Name> parameters;
    const Function* frame;  // itself; but such a lambda counts as a block of the function around it
  };

  struct Statement {
    Range range;                         // of a loop or an `if`, only the head
    const Function* function = nullptr;  // the innermost
    Range scope = {};                    // of its names
    std::vector<Name> names = {};        // those that it gives a value, if they may hold anything
    std::string assigned = {};           // the name before its =
    bool has_body = false;               // other statements lie within its range
  };

  struct Call {
    Position position;
    std::vector<std::string> arguments;  // each is a plain name, or empty
  };

  // If the file cannot be read, each line is a statement that declares nothing.
  explicit Outline(std::string file);
  Outline(const Outline&) = delete;
  Outline& operator=(const Outline&) = delete;

  const std::string& path() const { return path_; }
  const std::deque<Function>& functions() const { return functions_; }
  // In the order of their beginnings.
  const std::deque<Statement>& statements() const { return statements_; }
  const Statement& statement_at(Position position);
  // The first within the range. Its line is 0 if there is none.
  Call call_of(std::string_view function, Range range) const;
  bool mentions(std::string_view word, Range range) const;

 private:
  bool is(size_t index, std::string_view text) const { return index < tokens_.size() && tokens_[index].text == text; }
  bool is_word(size_t index) const { return index < tokens_.size() && tokens_[index].is_word(); }
  size_t after(size_t index) const { return std::max(index, tokens_[index].partner) + 1; }
  Range range_of(size_t first, size_t last) const;

  // `end` is just past the last token. Those that return an index give that of the next token to read.
  void read_block(size_t first, size_t end, const Function* function);
  size_t read_statement(size_t first, size_t end, const Function* function);
  size_t read_control(size_t first, size_t parenthesis, size_t end, const Function* function);
  size_t read_definition(size_t first, size_t end);
  void read_lambdas(size_t first, size_t end, const Function* function);
  void read_function(std::string name, size_t parenthesis, size_t brace, const Function* outer);
  size_t read_type(size_t first, size_t end, Name& kind) const;
  std::vector<Name> declared(size_t first, size_t end) const;
  std::vector<std::pair<size_t, size_t>> list_in(size_t bracket, bool has_types) const;

  std::string path_;
  std::vector<SourceToken> tokens_;
  std::deque<Function> functions_;
  std::deque<Statement> statements_;
  std::map<int, Statement> bare_lines_;
};

}  // namespace tegula::lang
