#pragma once

// One launch of a kernel, with formulas for its numbers and extents. It serves every point of a box, and every chain
// of one kind.

#include <optional>
#include <variant>
#include <vector>

#include "plan/chains.hpp"
#include "runtime/launch/program.hpp"

namespace tegula::graph {

struct Call {
  // One of a run's values, which a library's caller passes.
  struct Passed {
    size_t value;
    DType dtype;
  };
  struct View {
    std::optional<size_t> storage;  // its place among the chain's. With none, the view gives only its extents
    Layout layout;
    bool is_written = false;
  };
  using Operand = std::variant<Dim, Passed, View>;

  const Kernel* kernel = nullptr;
  std::vector<Operand> operands = {};
  Dim condition = 1;
  std::vector<size_t> steps = {};           // the chain's that it runs
  runtime::Specialisation* code = nullptr;  // once it is specialised
};

// Traces the call's kernel for what can be proved of its operands. A kernel that pins an extent sees the one at
// `point`. If that extent varies, it is returned, and the call is left without code.
std::optional<Dim> specialise(Call& call, const Storages& storages, Symbols point, const runtime::Backend& backend);

}  // namespace tegula::graph
