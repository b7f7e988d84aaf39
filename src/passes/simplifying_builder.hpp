#pragma once

#include <map>
#include <tuple>

#include "ir/builder.hpp"
#include "passes/facts.hpp"

namespace tegula::passes {

// Builds the simplest ops that give exactly the value asked for. It folds constants, applies algebra and known ranges,
// computes before broadcasting rather than after, reuses equal ops, and puts scalars outside the loops that they can.
class SimplifyingBuilder : public ir::Builder {
 public:
  using Builder::Builder;

  ir::Value* build(ir::Draft draft) override;

  FactFinder facts;
  bool hoists = true;  // whether scalars may leave their loops

 private:
  using Key = std::tuple<ir::Opcode, ir::Values, std::vector<int64_t>, DType, Shape>;

  // Each gives the value that replaces the op, or null.
  ir::Value* replace(ir::Op& op);
  ir::Value* simplify_extent(const ir::Value* view, int64_t axis);
  ir::Value* fold(const ir::Op& op);
  ir::Value* apply_algebra(ir::Op& op);
  ir::Value* apply_ranges(const ir::Op& op);
  ir::Value* delay_broadcast(const ir::Op& op);
  ir::Value* simplify_rearrangement(const ir::Op& op);

  ir::Block& home_of(const ir::Op& op) const;

  std::map<Key, ir::Value*> built_;
};

}  // namespace tegula::passes
