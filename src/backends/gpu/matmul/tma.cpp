#include "backends/gpu/matmul/tma.hpp"

#include <algorithm>

#include "backends/gpu/codegen/uses.hpp"
#include "backends/gpu/matmul/operands.hpp"
#include "backends/gpu/program.hpp"
#include "ir/rewriter.hpp"
#include "passes/facts.hpp"

namespace tegula::gpu {

using namespace ir;

namespace {

constexpr int64_t longest_side = 256, longest_step = 8;
constexpr size_t numbers_in_side = 5;

// A sum of indices, each with a factor.
using Terms = std::vector<std::pair<const Value*, int64_t>>;

// The places that the tile takes along one axis of a view.
struct Reach {
  TmaLoad::Side side;
  Terms first;
  int64_t tile_axis = -1;

  bool is_part() const { return side.scale != 1 || side.extent != 0; }
};

// A load, as a box of one of the kernel's arguments.
class Plan {
 public:
  Plan(const Module& module, const Op& load) : module_(module), source_(load.operands[0]) {
    const Shape& shape = load.result()->shape();
    const int64_t rank = std::ssize(source_->shape()), leading = rank - std::ssize(shape);
    for (int64_t axis = 0; axis < rank; ++axis)
      reaches_.push_back({{axis, axis < leading ? 1 : shape[axis - leading], 1},
                          {{load.operands[1 + axis], 1}},
                          std::max<int64_t>(axis - leading, -1)});
    if (uniform_constant(load.operands.back()) != 0) obstacle_ = "TMA pads only with 0";
    for (; obstacle_.empty() && source_->op != nullptr; source_ = source_->op->operands[0]) {
      obstacle_ = move_to_parent(*source_->op);
      if (!obstacle_.empty()) return;
    }
    if (obstacle_.empty()) obstacle_ = check_argument();
    if (obstacle_.empty()) obstacle_ = put_in_order(std::ssize(shape));
  }

  std::string_view obstacle() const { return obstacle_; }
  const Value* source() const { return source_; }
  const std::vector<Reach>& reaches() const { return reaches_; }
  bool runs_down() const { return runs_down_; }

 private:
  // TMA pads only at the argument's own edges, so a slice must hold all that is taken from it.
  bool lies_within(const Reach& reach, const Value* extent) {
    __int128 least = 0, greatest = (reach.side.count - 1) * reach.side.step;
    for (const auto& [index, factor] : reach.first) {
      least += __int128{facts_(index).least} * factor;
      greatest += __int128{facts_(index).greatest} * factor;
    }
    return least >= 0 && greatest < facts_(extent).least;
  }

  std::string_view move_to_parent(const Op& view) {
    const size_t rank = view.result()->type.rank();
    if (view.code != Opcode::slice && view.code != Opcode::permute && view.code != Opcode::index &&
        view.code != Opcode::split)
      return "an operand is no box of an argument";
    for (Reach& reach : reaches_) {
      TmaLoad::Side& side = reach.side;
      if (view.code == Opcode::index) {
        ++side.axis;
      } else if (view.code == Opcode::permute) {
        side.axis = view.attributes[side.axis];
      } else if (view.code == Opcode::split) {
        const int64_t place = side.axis - view.attributes[0];
        if ((place == 0 || place == 1) && reach.is_part()) return "an axis is split twice";
        if (place == 0) side.scale = view.attributes[1];
        if (place == 1) side.extent = view.attributes[1];
        if (place > 0) --side.axis;
      } else {
        const int64_t step = view.attributes[side.axis];
        if (step <= 0 || step > longest_step / side.step) return "TMA takes steps of 1 to 8";
        if (reach.is_part() || !lies_within(reach, view.operands[1 + rank + side.axis]))
          return "a load may reach past the edge of a slice";
        for (auto& term : reach.first) term.second *= step;
        reach.first.emplace_back(view.operands[1 + side.axis], 1);
        side.step *= step;
      }
    }
    if (view.code == Opcode::index) reaches_.push_back({{0, 1, 1}, {{view.operands[1], 1}}});
    return "";
  }

  std::string_view check_argument() const {
    const Parameter* parameter = parameter_of(module_, source_);
    if (parameter == nullptr || !is_only_read(module_, source_)) return "the kernel may write an operand's memory";
    if (reaches_.size() > most_tma_axes) return "TMA takes at most 5 axes";
    if (parameter->layout == ir::Layout::strided || parameter->layout == ir::Layout::panels)
      return "neither of an operand's last two axes is contiguous";
    if (!parameter->aligned) return "an operand does not start on a 16-byte boundary";
    for (const Reach& reach : reaches_) {
      const int64_t extent = source_->shape()[reach.side.axis];
      if (reach.side.extent != 0 && (extent == dynamic || extent % reach.side.extent != 0))
        return "a split may not divide its axis";
      const int64_t stride = parameter->fixed_stride(reach.side.axis).value_or(0) * reach.side.scale;
      if (!is_inner(reach) && extent != 1 && (stride < 0 || stride * bytes_of(source_->dtype()) % vector_bytes != 0))
        return "an operand's strides are no multiples of 16 bytes";
    }
    return "";
  }

  bool is_inner(const Reach& reach) const {
    const bool in_columns = parameter_of(module_, source_)->layout == ir::Layout::columns;
    return reach.side.scale == 1 && reach.side.axis == std::ssize(source_->shape()) - (in_columns ? 2 : 1);
  }

  std::string_view put_in_order(int64_t tile_rank) {
    std::ranges::stable_sort(reaches_, std::greater(),
                             [&](const Reach& reach) { return is_inner(reach) ? tile_rank : reach.tile_axis; });
    const Reach& inner = reaches_[0];
    runs_down_ = tile_rank == 2 && inner.tile_axis == 0;
    if ((!runs_down_ && inner.tile_axis != tile_rank - 1) || inner.side.step != 1)
      return "a tile's rows are not contiguous";
    for (const auto& [index, factor] : inner.first)
      if (facts_(index).divisor * factor * bytes_of(source_->dtype()) % vector_bytes != 0)
        return "a tile may not start on a 16-byte boundary";
    const auto is_too_long = [](const Reach& reach) { return reach.side.count * reach.side.step > longest_side; };
    return std::any_of(reaches_.begin() + 1, reaches_.end(), is_too_long) ? "TMA takes at most 256 rows" : "";
  }

  const Module& module_;
  const Value* source_;
  std::vector<Reach> reaches_;
  bool runs_down_ = false;
  std::string_view obstacle_;
  passes::FactFinder facts_;
};

class ToFetches : public Rewriter {
 public:
  ToFetches(const Module& module, const std::unordered_map<const Op*, int64_t>& slots)
      : module_(module), slots_(slots) {}

 private:
  void rewrite(const Op& op) override {
    if (!slots_.contains(&op)) return copy(op);
    Builder& build = builder();
    const Plan plan(module_, op);
    const Type& tile = op.result()->type;
    Shape shape = tile.shape;
    shape.insert(shape.begin(), slots_.at(&op));
    Value* scratch = build.build(
        {Opcode::scratch, {}, {int64_t(Space::core)}, Type::view(tile.dtype, shape, true), std::string(slots_label)});

    Values operands = {scratch, mapped(plan.source())};
    Shape attributes = {plan.runs_down() ? 1 : 0};
    for (const auto& [side, first, tile_axis] : plan.reaches()) {
      Value*& sum = operands.emplace_back(build.index(0));
      for (const auto& [index, factor] : first)
        sum = build.op(Opcode::add, {sum, build.op(Opcode::mul, {mapped(index), build.index(factor)})});
      attributes.insert(attributes.end(), {side.axis, side.count, side.step, side.scale, side.extent});
    }
    build.op(Opcode::fetch, operands, attributes);

    // The first slot stands for the one that has just been filled.
    operands.assign(1 + shape.size(), build.index(0));
    operands[0] = scratch;
    operands.push_back(mapped(op.operands.back()));
    map(op.result(), build.build({Opcode::load, operands, {}, tile}));
  }

  const Module& module_;
  const std::unordered_map<const Op*, int64_t>& slots_;
};

}  // namespace

TmaLoad::TmaLoad(const Op& op) : runs_down(op.attributes[0] != 0) {
  for (auto at = op.attributes.begin() + 1; at != op.attributes.end(); at += numbers_in_side)
    sides.push_back({at[0], at[1], at[2], at[3], at[4]});
}

std::string_view tma_obstacle(const Module& module, const Op& load) { return Plan(module, load).obstacle(); }

void use_tma(Module& module, const std::unordered_map<const Op*, int64_t>& slots) {
  ToFetches(module, slots).run(module.kernel);
}

}  // namespace tegula::gpu
