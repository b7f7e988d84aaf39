#pragma once

// A whole program that runs with nothing of Tegula's: one C function that checks its arguments, works out a list of
// numbers from them, and launches kernels.

#include <string>
#include <vector>

#include "backends/cpu/cpu.hpp"
#include "ir/ir.hpp"
#include "runtime/launch/formula.hpp"

namespace tegula::cpu {

// What the function returns.
enum class Status : std::uint8_t { ok, cpu, argument, extent, fault };

struct Standalone {
  // A run's values are these, then one for each parameter, then one for each formula.
  enum Value : std::uint8_t { zero, weights_address, workspace_address, first_parameter };

  using Number = runtime::Number;
  using Formula = runtime::Formula;
  struct Parameter {
    enum class Kind : std::uint8_t { input, output, scalar, extent };

    Kind kind{};
    DType dtype = i64;
    Number bytes = {};                // of an input or an output
    int64_t least = 0, greatest = 0;  // of an extent
  };

  // Puts a Word in the arena, before any launch.
  struct Fill {
    Number condition;
    int64_t offset;
    DType dtype;
    Number word;
  };

  struct Launch {
    Number condition;
    size_t kernel;
    std::vector<Number> words;
  };

  // Launches that are repeated. `goes_on` is the address of a boolean without which no iteration starts, or 0.
  struct Loop {
    size_t first, end;
    Number iterations, goes_on;
  };

  std::string name;
  int threads = 1;
  std::vector<Parameter> parameters = {};
  std::vector<Formula> formulas = {};
  Number suits = {};  // whether the extents, which are in their ranges, can be run
  std::vector<ir::Module> kernels = {};
  std::vector<Fill> fills = {};
  std::vector<Launch> launches = {};
  std::vector<Loop> loops = {};  // in the order in which they start, each before those inside it
  std::string weights = {};
  int64_t arena_bytes = 0;  // the workspace starts with them

  size_t first_formula() const { return first_parameter + parameters.size(); }
};

struct Archive {
  std::string bytes;
  int64_t workspace_bytes = 0;
  std::string processor;  // for people
};

// Throws unless a library can be made for that system.
Options standalone_options(const std::string& triple, const std::string& cpu);
// A static library whose one symbol is the function NAME_run.
Archive make_archive(Standalone program, const Options& options);

}  // namespace tegula::cpu
