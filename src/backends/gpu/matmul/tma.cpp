#include "backends/gpu/matmul/tma.hpp"

#include <algorithm>

#include "backends/gpu/codegen/uses.hpp"
#include "backends/gpu/dialect.hpp"
#include "backends/gpu/obstacle.hpp"
#include "backends/gpu/program.hpp"
#include "passes/facts.hpp"

namespace tegula::gpu {

using namespace ir;

namespace {

constexpr int64_t longest_side = 256, longest_step = 8;

void require(bool holds) {
  if (!holds) throw Obstacle("a bulk copy cannot reach an operand");
}

// The places that the tile takes along one axis of a view.
struct Reach {
  Value* first;
  int64_t tile_axis = -1, count = 1, step = 1;
};

// The engine pads only at the argument's own edges, so a slice must hold all that is taken from it.
std::vector<Reach> in_parent(Builder& build, const Op& view, std::vector<Reach> reaches) {
  if (view.code == Opcode::index) {
    reaches.insert(reaches.begin(), {view.operands[1]});
    return reaches;
  }
  require(view.code == Opcode::slice || view.code == Opcode::permute);
  std::vector<Reach> parent = reaches;
  passes::FactFinder facts;
  for (size_t axis = 0; axis < reaches.size(); ++axis) {
    const Reach& reach = reaches[axis];
    const int64_t attribute = view.attributes[axis];
    if (view.code == Opcode::permute) {
      parent[attribute] = reach;
      continue;
    }
    const passes::Facts first = facts(reach.first);
    const int64_t extent = facts(view.operands[1 + reaches.size() + axis]).least;
    require(attribute > 0 && attribute <= longest_step / reach.step && first.least >= 0 && extent > 0 &&
            first.greatest < extent - (reach.count - 1) * reach.step);
    parent[axis].first =
        build.op(Opcode::add, {view.operands[1 + axis], build.op(Opcode::mul, {reach.first, build.index(attribute)})});
    parent[axis].step *= attribute;
  }
  return parent;
}

}  // namespace

TmaLoad::TmaLoad(const Op& op) : runs_down(op.attributes[0] != 0) {
  for (size_t at = 1; at < op.attributes.size(); at += 3)
    sides.push_back({op.attributes[at], op.attributes[at + 1], op.attributes[at + 2]});
}

void build_tma_load(Builder& build, const Module& module, Value* slots, Value* source) {
  const int64_t rank = std::ssize(slots->shape()) - 1;
  std::vector<Reach> reaches;
  for (int64_t axis = 0; axis < rank; ++axis) reaches.push_back({build.index(0), axis, slots->shape()[1 + axis]});
  for (; source->op != nullptr; source = source->op->operands[0]) reaches = in_parent(build, *source->op, reaches);

  const size_t position = argument_index(source);
  const Parameter& parameter = module.parameters[position];
  require(reaches.size() <= most_tma_axes && parameter.aligned &&
          is_only_read(module, module.kernel.body->argument(position)) && parameter.layout != ir::Layout::strided &&
          parameter.layout != ir::Layout::panels);
  const Reach& inner = reaches.end()[parameter.layout == ir::Layout::columns ? -2 : -1];
  const bool runs_down = rank == 2 && inner.tile_axis == 0;
  require((runs_down || inner.tile_axis == rank - 1) && inner.step == 1 &&
          passes::FactFinder()(inner.first).divisor % (vector_bytes / bytes_of(source->dtype())) == 0);

  std::vector<const Reach*> order;
  for (const Reach& reach : reaches) order.push_back(&reach);
  std::ranges::stable_sort(order, std::greater(),
                           [&](const Reach* reach) { return reach == &inner ? rank : reach->tile_axis; });
  Values operands = {slots, source};
  Shape attributes = {runs_down ? 1 : 0};
  for (const Reach* reach : order) {
    require(reach == &inner || reach->count * reach->step <= longest_side);
    operands.push_back(reach->first);
    attributes.insert(attributes.end(), {reach - reaches.data(), reach->count, reach->step});
  }
  build.op(Opcode::fetch, operands, attributes);
}

}  // namespace tegula::gpu
