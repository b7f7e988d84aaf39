#include "aot/header.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <limits>

#include "aot/names.hpp"
#include "plan/formulas.hpp"

namespace tegula::aot {
namespace {

using graph::Formula;
using graph::Formulas;
using graph::Number;

using Kind = Interface::Kind;

// The struct's members are in the order that backends/cpu/standalone/thread_team.cpp reads them.
constexpr std::string_view frame = R"(/* Made by Tegula for {processor}. Link with lib{name}.a. */

#ifndef {name}_H_INCLUDED
#define {name}_H_INCLUDED

#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

/* A run's only memory. It need not be cleared, and runs that overlap in time need one each. */
#define {name}_WORKSPACE_BYTES {workspace}
#define {name}_WORKSPACE_ALIGNMENT 64

/* What a run returns. After an error the outputs are unspecified. */
#define {name}_OK {ok}
#define {name}_ERROR_CPU {cpu} /* the processor or the system lacks the library's instructions */
#define {name}_ERROR_ARGUMENT {argument} /* a pointer is null or misaligned, or what is written overlaps another */
#define {name}_ERROR_EXTENT {extent} /* an extent is outside its range, or does not suit the model */
#define {name}_ERROR_FAULT {fault} /* a kernel failed a check, as for an index that is out of range */

/* Lends threads to a run, whose results are the same for any number of them. */
#define {name}_MAX_THREADS {threads}
typedef struct {name}_threads {{
  /* How many may work at once. Those past the maximum go unused. */
  int count;
  /* Called once in a run. It has up to `count` threads, of which the caller may be one, each call work(job), and
     returns when all those calls have. They need not start together. */
  void (*run)(void *context, int count, void (*work)(void *job), void *job);
  void *context;
  /* May be null. A thread that has long been spinning on another calls it, to let that one run. */
  void (*yield)(void *context);
}} {name}_threads;
{helpers}{shapes}
/* Tensors are dense and row-major, and aligned as their elements are. A null `threads` means the caller alone. */
int {name}_run({parameters}
    void *workspace, const {name}_threads *threads);

#ifdef __cplusplus
}}
#endif

#endif
)";

constexpr std::string_view quotient_helper = R"(
static inline int64_t {}_quotient(int64_t a, int64_t b) {{
  return b == 0 ? 0 : a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}}
)";

// A boolean is a byte, and a 16-bit float is its bits.
std::string c_type(DType type) {
  if (type == f32 || type == f64) return type == f32 ? "float" : "double";
  return fmt::format("{}int{}_t", is_signed(type) ? "" : "u", 8 * size_of(type));
}

class Header {
 public:
  explicit Header(const Interface& interface) : interface_(interface), box_(interface.ranges) {
    std::vector<std::string> stems;
    for (const Interface::Parameter& parameter : interface.parameters)
      stems.push_back(stems_.of(parameter.name, parameter.kind == Kind::output ? "output" : "input"));
    for (size_t symbol = 0; symbol < interface.symbols.size(); ++symbol) add_extent(symbol);
    for (size_t index = 0; index < stems.size(); ++index) add_parameter(interface.parameters[index], stems[index]);
    for (const std::string& extent : extents_) parameters_ += fmt::format("\n    int64_t {},", extent);
  }

  std::string text(const cpu::Archive& archive) const {
    const auto code = [](cpu::Status status) { return static_cast<int>(status); };
    using fmt::arg;
    return fmt::format(fmt::runtime(frame), arg("name", interface_.name),
                       arg("processor", comment_text(archive.processor)), arg("workspace", archive.workspace_bytes),
                       arg("threads", interface_.threads), arg("ok", code(cpu::Status::ok)),
                       arg("cpu", code(cpu::Status::cpu)), arg("argument", code(cpu::Status::argument)),
                       arg("extent", code(cpu::Status::extent)), arg("fault", code(cpu::Status::fault)),
                       arg("helpers", divides_ ? fmt::format(quotient_helper, interface_.name) : ""),
                       arg("shapes", shapes_), arg("parameters", parameters_));
  }

 private:
  // The prefix keeps it apart from keywords and from other headers' macros. This header's all start with its name.
  std::string variable(std::string_view prefix, const std::string& stem) const {
    const std::string name = fmt::format("{}_{}", prefix, stem);
    return name.starts_with(interface_.name + '_') ? "the_" + name : name;
  }

  void define(const std::string& stem, std::string_view suffix, const auto& value) {
    shapes_ += fmt::format("#define {}_{}_{} {}\n", interface_.name, stem, suffix, value);
  }

  void add_extent(size_t symbol) {
    const std::string stem = stems_.of(interface_.symbols[symbol], "extent");
    extents_.push_back(variable("extent", stem));
    shapes_ += fmt::format("\n/* The extent '{}' */\n", comment_text(interface_.symbols[symbol]));
    define(stem, "MIN", interface_.ranges[symbol].least);
    define(stem, "MAX", interface_.ranges[symbol].greatest);
  }

  void add_parameter(const Interface::Parameter& parameter, const std::string& stem) {
    const auto& [name, kind, dtype, shape] = parameter;
    parameters_ += fmt::format("\n    {}{} {}{},", kind == Kind::input ? "const " : "", c_type(dtype),
                               kind == Kind::scalar ? "" : "*", variable(kind == Kind::output ? "out" : "in", stem));
    if (kind == Kind::scalar) return;
    shapes_ += fmt::format("\n/* The {} '{}': {} {} */\n", kind == Kind::input ? "input" : "output", comment_text(name),
                           dtype, comment_text(graph::dims_text(shape)));
    define(stem, "RANK", shape.size());
    const std::optional<Shape> fixed = graph::constants(shape);
    if (fixed && !shape.empty()) define(stem, "SHAPE", fmt::format("{{{}}}", fmt::join(*fixed, ", ")));
    define(stem, "ELEMENTS",
           fmt::format("{}{}", std::max<int64_t>(box_.greatest(product(shape)), 0), fixed ? "" : " /* at most */"));
    if (!extents_.empty()) add_shape_function(stem, shape);
  }

  std::string text_of(Number number) const {
    std::string plus = number.plus == std::numeric_limits<int64_t>::min() ? "INT64_MIN" : std::to_string(number.plus);
    if (number.value == 0) return plus;
    const std::string value =
        number.value <= extents_.size() ? extents_[number.value - 1] : fmt::format("t{}", number.value);
    return number.plus == 0 ? value : fmt::format("({} + {})", value, plus);
  }

  std::string text_of(const Formula& formula) {
    const std::string a = text_of(formula.a), b = text_of(formula.b);
    switch (formula.kind) {
      case Formula::Kind::sum: return fmt::format("{} + {}", a, b);
      case Formula::Kind::product: return fmt::format("{} * {}", a, b);
      case Formula::Kind::min: return fmt::format("{0} < {1} ? {0} : {1}", a, b);
      case Formula::Kind::max: return fmt::format("{0} > {1} ? {0} : {1}", a, b);
      case Formula::Kind::broadcast: return fmt::format("{0} == 1 ? {1} : {0}", a, b);
      case Formula::Kind::quotient: break;
    }
    divides_ = true;
    return fmt::format("{}_quotient({}, {})", interface_.name, a, b);
  }

  void add_shape_function(const std::string& stem, const Dims& shape) {
    Formulas formulas(1, extents_.size());
    std::vector<Number> numbers;
    Number elements = {.plus = 1};
    for (const Dim& extent : shape) {
      numbers.push_back(formulas.of(extent));
      elements = formulas.combined(Formula::Kind::product, elements, numbers.back());
    }
    shapes_ += fmt::format(
        "/* Gives the number of its elements, and fills in `shape` unless that is null. */\n"
        "static inline int64_t {}_{}_shape(int64_t {}, int64_t *shape) {{\n",
        interface_.name, stem, fmt::join(extents_, ", int64_t "));
    for (size_t value = 1 + extents_.size(); const Formula& formula : formulas.list())
      shapes_ += fmt::format("  const int64_t t{} = {};\n", value++, text_of(formula));
    for (const std::string& extent : extents_) shapes_ += fmt::format("  (void){};\n", extent);
    shapes_ += "  if (shape) {\n";
    for (size_t axis = 0; axis < shape.size(); ++axis)
      shapes_ += fmt::format("    shape[{}] = {};\n", axis, text_of(numbers[axis]));
    shapes_ += fmt::format("  }}\n  return {};\n}}\n", text_of(elements));
  }

  const Interface& interface_;
  Box box_;
  Stems stems_;
  std::vector<std::string> extents_;  // their variables
  std::string shapes_, parameters_;
  bool divides_ = false;
};

}  // namespace

std::string header_of(const Interface& interface, const cpu::Archive& archive) {
  return Header(interface).text(archive);
}

}  // namespace tegula::aot
