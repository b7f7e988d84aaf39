// Needs inline-calls. Guarantees that there are no work-items. The items of a group run
// in step as the lanes of tiles, which makes a barrier free; or some at a time, if they never meet. Where a device has
// clusters, a group is shared out among the cores of one, in whole sub-groups.

#include <algorithm>

#include "passes/facts.hpp"
#include "passes/passes.hpp"
#include "passes/vectorise/widener.hpp"
#include "tegula/control.hpp"

namespace tegula::passes {
namespace {

using namespace ir;

bool is_items(const Op& op) { return op.code == Opcode::items; }
bool meets(const Op& op, Scope scope) {
  return op.code == Opcode::meet && op.attributes[1] == static_cast<int64_t>(scope);
}
bool is_private(const Op& op) { return op.code == Opcode::scratch && op.text == private_label; }
bool is_the_groups(const Op& op) {
  return op.code == Opcode::scratch && op.attributes[0] == static_cast<int64_t>(Space::cluster);
}
bool is_the_subgroups(const Op& op) {
  return op.code == Opcode::copy || (op.code == Opcode::scratch && !is_private(op) && !is_the_groups(op));
}

struct Group {
  explicit Group(const Op& items)
      : subgroup(items.attributes[0]),
        extents(items.attributes.begin() + 1, items.attributes.end()),
        size(element_count(extents)),
        is_full(uniform_constant(items.operands[0]) >= size) {}

  int64_t subgroup;
  Shape extents;
  int64_t size;
  bool is_full;
};

// The smallest box of at least `wanted` items that are consecutive, make whole sub-groups, and divide the share.
Shape chunk_of(const Shape& share, int64_t wanted, int64_t subgroup) {
  Shape chunk(share.size(), 1);
  for (size_t axis = share.size(); axis-- > 0;) {
    for (int64_t extent = 1; extent <= share[axis]; ++extent) {
      chunk[axis] = extent;
      if (share[axis] % extent == 0 && element_count(chunk) >= wanted && element_count(chunk) % subgroup == 0)
        return chunk;
    }
  }
  return share;
}

class ItemLowerer : public Widener {
 public:
  explicit ItemLowerer(const VectorUnit& unit) : Widener(unit) {}

  Remarks remarks;

 private:
  void rewrite_outside(const Op& op) override {
    if (is_items(op)) return lower(op);
    if (op.code == Opcode::phase) cores_ = cores_for(op);
    if (op.code != Opcode::phase || cores_ == 1) return copy(op);
    Values counts = mapped(op.operands);
    counts.push_back(builder().index(cores_));
    builder().open(Opcode::phase, counts, {1, cores_});
    Values indices = builder().enter_like(counts);
    core_ = indices.back();
    indices.pop_back();
    builder().op(Opcode::yield, splice(op.region(), indices));
    builder().close();
  }

  // Only a phase that is nothing but a group can become a gang.
  int64_t cores_for(const Op& phase) const {
    const auto& ops = phase.region().ops;
    const auto acts = [](const auto& op) { return has_side_effects(*op) || op->code == Opcode::scratch; };
    const auto items = std::ranges::find_if(ops, acts);
    if (!phase.attributes.empty() || std::ranges::count_if(ops, acts) != 1 || !is_items(**items)) return 1;
    const Group group(**items);
    int64_t cores = group.is_full ? unit_.group_cores : 1;
    while (cores > 1 && (group.extents[0] % cores != 0 || group.size / cores % group.subgroup != 0)) --cores;
    return cores;
  }

  // Lanes wait for each other in a loop, and only a few vectors stay in registers.
  int64_t items_wanted(const Block& body) const {
    if (holds(body, [](const Op& op) { return meets(op, Scope::group); })) return max_group_items;
    if (holds(body, is_the_subgroups)) return subgroup_;
    const bool loops =
        holds(body, [](const Op& op) { return op.code == Opcode::loop || op.code == Opcode::loop_while; });
    return loops ? std::min(unit_.width, unit_.most_items) : unit_.most_items;
  }

  void lower(const Op& op) {
    Builder& build = builder();
    const Group group(op);
    subgroup_ = group.subgroup;
    Shape share = group.extents;
    share[0] /= cores_;
    const Shape chunk = chunk_of(share, items_wanted(op.region()), subgroup_);
    const int64_t together = element_count(chunk);
    remarks.push_back({op.location,
                       fmt::format("vectorised, {} items at a time{}", together,
                                   cores_ > 1 ? fmt::format(" on each of {} cores", cores_) : ""),
                       true});

    Value* first = cores_ > 1 ? build.op(Opcode::mul, {core_, build.index(element_count(share))}) : build.index(0);
    Value* last = build.op(Opcode::add, {first, build.index(element_count(share))});
    if (!group.is_full)
      last = build.op(Opcode::min, {last, build.op(Opcode::max, {mapped(op.operands[0]), build.index(1)})});
    if (chunk == share) return void(run_chunk(op, chunk, first, last));
    loop({first, last, build.index(together)}, {},
         [&](Value* start, const Values& /*carried*/) { return run_chunk(op, chunk, start, last); });
  }

  Values seeds_of(const Block& body, const Shape& chunk) const {
    const bool has_subgroups = element_count(chunk) > subgroup_;
    Values seeds = {body.arguments.back().get()};
    if (has_subgroups) seeds.push_back(body.argument(chunk.size()));
    for (size_t axis = 0; axis < chunk.size(); ++axis)
      if (chunk[axis] > 1) seeds.push_back(body.argument(axis));
    walk(body, [&](const Op& op) {
      if (is_private(op) || (has_subgroups && is_the_subgroups(op))) seeds.push_back(op.result());
    });
    return seeds;
  }

  Values run_chunk(const Op& op, const Shape& chunk, Value* first, Value* last) {
    const Group group(op);
    Shape shape = chunk;
    std::erase(shape, 1);
    begin(shape.empty() ? Shape{1} : shape, Varying(op.region(), seeds_of(op.region(), chunk)));
    const Shape strides = row_major_strides(group.extents);
    Values ids;
    for (size_t axis = 0, own = 0; axis < chunk.size(); ++axis) {
      Value* id = lanes().apply(Opcode::rem, lanes().apply(Opcode::div, first, strides[axis]), group.extents[axis]);
      ids.push_back(chunk[axis] > 1 ? lanes().apply(Opcode::add, {id, lanes().positions(own++)}) : id);
    }
    const bool has_subgroups = lanes().count() > subgroup_;
    Value* number = lanes().numbers();
    ids.push_back(
        lanes().apply(Opcode::div, has_subgroups ? lanes().apply(Opcode::add, {first, number}) : first, subgroup_));
    ids.push_back(has_subgroups ? lanes().apply(Opcode::rem, number, subgroup_) : number);

    exists_ = nullptr;
    if (!group.is_full) {
      Value* count = lanes().apply(Opcode::min, lanes().apply(Opcode::sub, {last, first}), lanes().count());
      exists_ = lanes().apply(Opcode::lt, {number, count});
      active() = shape.size() == 1 ? Active{.count = count} : Active{.mask = exists_};
    }
    widen_block(op.region(), ids);
    end();
    return {};
  }

  void widen(const Op& op) override {
    if (op.code == Opcode::loop || op.code == Opcode::loop_while)
      remarks.push_back({op.location, "runs in the lanes of its work-items"});
    if (op.code == Opcode::meet) return meet(op);
    if (op.code == Opcode::across) return map(op.result(), across(*combiner_of(op), wide(op.operands[0])));
    if (is_the_subgroups(op) && varies(op.result()))
      return op.code == Opcode::copy ? serialise(op, subgroup_) : replicate_scratch(op, subgroup_);
    if (!is_the_groups(op) || cores_ > 1) return Widener::widen(op);
    map(op.result(),
        builder().build({Opcode::scratch, {}, {static_cast<int64_t>(Space::core)}, op.result()->type, op.text}));
  }

  Value* across(Opcode combiner, Value* tile) {
    return lanes().across(combiner, lanes().select(exists_, tile, lanes().identity(combiner, tile->dtype())),
                          subgroup_);
  }

  void meet(const Op& op) {
    if (Value* is_here = active().mask) {
      if (meets(op, Scope::subgroup)) is_here = lanes().apply(Opcode::eq, {is_here, across(Opcode::max, is_here)});
      builder().build(
          {Opcode::check, {lanes().select(exists_, is_here, builder().truth(true))}, {op.attributes[0]}, {}, op.text});
    }
    if (cores_ > 1 && meets(op, Scope::group))
      builder().op(Opcode::barrier, {}, {static_cast<int64_t>(Scope::cluster)});
  }

  int64_t cores_ = 1;
  Value* core_ = nullptr;
  int64_t subgroup_ = 1;
  Value* exists_ = nullptr;
};

}  // namespace

Remarks lower_items(Module& module, const VectorUnit& unit) {
  if (!holds(*module.kernel.body, is_items)) return {};
  simplify(module);
  ItemLowerer lowerer(unit);
  lowerer.run(module.kernel);
  remove_dead_code(module);
  return std::move(lowerer.remarks);
}

}  // namespace tegula::passes
