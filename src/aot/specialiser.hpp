#pragma once

// Traces kernels for what can be proved of their operands, each once.

#include "aot/calls.hpp"
#include "aot/interface.hpp"
#include "ir/signature.hpp"

namespace tegula::aot {

class Specialiser {
 public:
  Specialiser(const Interface& interface, const Target& target) : interface_(interface), target_(target) {}

  // The call's place in `modules`; or an extent that its kernel pins, though it varies in the box.
  std::variant<size_t, Dim> specialise(const Call& call, const Box& box);

  std::vector<ir::Module> modules;

 private:
  ir::Signature signature_of(const Call& call, const Box& box) const;

  const Interface& interface_;
  Target target_;
  std::multimap<const Kernel*, std::pair<ir::Signature, size_t>> traced_;
};

}  // namespace tegula::aot
