#pragma once

// Builds the statements of a module's kernels.

#include <functional>
#include <set>
#include <vector>

#include "backends/gpu/dialect.hpp"
#include "backends/gpu/ir/kernel.hpp"

namespace tegula::gpu {

// Where variables are declared if a `goto` may pass them: at the top of the kernel, or in a function's frame.
struct Declarations {
  Text prefix;  // of each name, where it is used
  Texts lines = {};
  int64_t bytes = 0;
};

class Source {
 public:
  using Build = std::function<void()>;

  explicit Source(const Dialect& of) : dialect(of) {}

  const Dialect& dialect;
  Declarations* declarations = nullptr;

  // The functions build the statements of its two regions.
  void add(Statement statement, const Build& body = {}, const Build& otherwise = {});

  // ---- Each thread by itself

  template <class... Values>
  void line(fmt::format_string<Values...> format, const Values&... values) {
    add({Statement::Kind::code, fmt::vformat(format, fmt::make_format_args(values...))});
  }
  void block(const Text& head, const Build& body) { add({Statement::Kind::scope, head}, body); }
  // An empty condition always holds.
  void when(const Text& condition, const Build& body, const Build& otherwise = {});
  // Makes the latest block, which has no head, depend on the condition.
  void guard_last(const Text& condition) { open_.back().statements.back().text = "if (" + condition + ")"; }
  // The body holds no label, and gets the index.
  void loop(int64_t count, bool unrolled, const std::function<void(const Text&)>& body);
  void accessing(Accesses accesses, const Build& body) {
    add({.kind = Statement::Kind::access, .accesses = std::move(accesses)}, body);
  }

  // ---- All of a task's threads

  void when_all(const Text& condition, const Build& body, const Build& otherwise = {}) {
    add({Statement::Kind::branch, condition}, body, otherwise);
  }
  void all_loop(const Text& head, const Build& body) { add({Statement::Kind::loop, head}, body); }
  void exit(const Text& code) { add({Statement::Kind::exit, code}); }

  // ---- Names

  // Only the letters and digits of a hint are kept, since it may be a user's.
  Text fresh(std::string_view hint);
  Text let(std::string_view type, const Text& value, std::string_view hint = "");
  Text let(DType type, const Text& value, std::string_view hint = "") { return let(name_of(type), value, hint); }
  // An array, if it has a count.
  Text variable(std::string_view type, std::string_view hint, int64_t count = 0, int64_t element_bytes = 8);

  // These go ahead of all kernels, in order, each once.
  void define(const Text& name, const Text& text) {
    if (defined_.insert(name).second) definitions_ += text;
  }
  const Text& definitions() const { return definitions_; }
  Text define_table(DType type, const Texts& elements);
  // A struct of `count` elements `e`, which is moved in one access.
  Text vector_type(DType type, int64_t count);

  // ---- Order of building

  // Gives what `body` builds, and adds none of it. Meanwhile `ahead` adds statements outside it.
  Statements apart(const Build& body);
  void ahead(const Build& body);
  void add_all(Statements statements);
  Statements take() { return std::exchange(open_.back().statements, {}); }

 private:
  struct Region {
    Statements statements = {};
    bool is_local = false;  // no `goto` enters it
    bool is_apart = false;
  };

  Statements region(const Build& body, bool is_apart);
  bool hoists() const { return declarations != nullptr && !open_.back().is_local; }

  std::set<Text> defined_;
  Text definitions_;
  std::vector<Region> open_ = {{}};
  int64_t names_ = 0;
};

}  // namespace tegula::gpu
