#pragma once

#include <array>
#include <vector>

#include "runtime/backend.hpp"

namespace tegula::runtime {

// A kernel's top level, flattened into steps on numbered words, so that each submit runs it quickly.
class HostCode {
 public:
  // The module must outlive this.
  explicit HostCode(const ir::Module& module);

  struct Refusal {
    Location location;
    std::string why;
  };

  // Fills in the launch's task counts from its words, unless a `require` does not hold or a phase cannot have its
  // count.
  std::optional<Refusal> run(Launch& launch) const;

 private:
  struct Step {
    ir::Opcode code;
    DType operand;
    DType result;
    std::array<size_t, 3> operands;  // unused ones are 0
    size_t target;
  };

  // A `require` and its condition, or a phase and its counts.
  struct Outcome {
    const ir::Op* op;
    std::vector<size_t> operands;
  };

  std::vector<Word> initial_words_;  // room for a launch's, then constants and room for results
  std::vector<Step> steps_;
  std::vector<Outcome> outcomes_;
};

}  // namespace tegula::runtime
