#pragma once

// Writes the text of a module's kernels.

#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "backends/gpu/dialect.hpp"

namespace tegula::gpu {

using Text = std::string;
using Texts = std::vector<Text>;

// Where variables are declared if a `goto` may pass them: at the top of the kernel, or in a function's frame.
struct Declarations {
  Text prefix;  // of each name, where it is used
  Text lines = {};
  int64_t bytes = 0;
};

class Source {
 public:
  explicit Source(const Dialect& of) : dialect(of) {}

  const Dialect& dialect;
  Declarations* declarations = nullptr;

  template <class... Values>
  void line(fmt::format_string<Values...> format, const Values&... values) {
    add_line(fmt::vformat(format, fmt::make_format_args(values...)));
  }
  void block(const Text& head, const std::function<void()>& body);
  // An empty condition always holds.
  void when(const Text& condition, const std::function<void()>& body, const std::function<void()>& otherwise = {});
  // The body holds no label, and gets the index.
  void loop(int64_t count, bool unrolled, const std::function<void(const Text&)>& body);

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

  // What `body` writes is kept apart until it ends, so that `ahead` can still write in front of it.
  void apart(const std::function<void()>& body);
  void ahead(const std::function<void()>& body);
  Text take();

 private:
  struct Part {
    Text text;
    int depth = 1;
    bool is_local = false;  // no `goto` enters it
  };

  void add_line(const Text& text);
  bool hoists() const { return declarations != nullptr && !parts_.back().is_local; }

  std::set<Text> defined_;
  Text definitions_;
  std::vector<Part> parts_ = {{}};
  int64_t names_ = 0;
};

// These leave out what changes nothing. An empty condition is true.
Text plus(const Text& a, const Text& b);
Text times(const Text& a, const Text& b);
Text times(const Text& a, int64_t b);
Text both(const Text& a, const Text& b);
std::optional<int64_t> known(const Text& text);

}  // namespace tegula::gpu
