// The last resort for an op that has no wide form: a loop over the lanes, whose values pass through scratches.

#include <algorithm>
#include <numeric>

#include "passes/vectorise/widener.hpp"

namespace tegula::passes {
namespace {

using namespace ir;

// A wide value in memory, with a column for each lane.
class Columns {
 public:
  Columns(Builder& builder, Value* tile, int64_t lanes)
      : build_(builder), type_(tile->type), shape_{element_count(tile->shape()) / lanes, lanes} {
    scratch_ = build_.build(
        {Opcode::scratch, {}, {static_cast<int64_t>(Space::core)}, Type::view(type_.dtype, shape_, true), "lanes"});
    build_.op(Opcode::store, {scratch_, build_.index(0), build_.index(0), build_.reshape(tile, shape_)});
  }

  Value* get(Value* lane, const Shape& own) const { return build_.reshape(load(lane, {shape_[0], 1}), own); }
  Value* whole() const { return build_.reshape(load(build_.index(0), shape_), type_.shape); }
  void set(Value* lane, Value* tile) const {
    build_.op(Opcode::store, {scratch_, build_.index(0), lane, build_.reshape(tile, {shape_[0], 1})});
  }

 private:
  Value* load(Value* lane, const Shape& shape) const {
    return build_.build({Opcode::load,
                         {scratch_, build_.index(0), lane, build_.constant(0, Type::tile(type_.dtype))},
                         {},
                         Type::tile(type_.dtype, shape)});
  }

  Builder& build_;
  Type type_;
  Shape shape_;
  Value* scratch_;
};

Value* instance_of(Builder& build, Value* scratch, int64_t sharers, const Shape& lanes, Value* lane) {
  if (sharers > 1) return build.op(Opcode::index, {scratch, build.op(Opcode::div, {lane, build.index(sharers)})});
  Shape order(scratch->type.rank());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::rotate(order, order.end() - std::ssize(lanes));
  Value* view = build.op(Opcode::permute, {scratch}, order);
  const Shape strides = row_major_strides(lanes);
  for (size_t axis = 0; axis < lanes.size(); ++axis)
    view =
        build.op(Opcode::index, {view, build.op(Opcode::rem, {build.op(Opcode::div, {lane, build.index(strides[axis])}),
                                                              build.index(lanes[axis])})});
  return view;
}

}  // namespace

void Widener::serialise(const Op& op, int64_t step) {
  Builder& build = builder();
  const int64_t count = lanes().count();
  std::unordered_map<const Value*, Columns> given;
  const std::function<void(const Op&)> lay_out = [&](const Op& user) {
    for (const Value* old : user.operands) {
      if (!varies(old) || given.contains(old)) continue;
      if (old->type.is_tile()) given.try_emplace(old, build, mapped(old), count);
      else lay_out(*old->op);
    }
  };
  lay_out(op);
  const Columns is_on(build, lanes().stretch(lanes().both(lanes_on(), build.truth(true)), {}), count);
  std::optional<Columns> results;
  if (!op.results.empty())
    results.emplace(build, build.constant(0, Type::tile(op.result()->dtype(), lanes().wide(op.result()->shape()))),
                    count);

  const std::function<Value*(const Op&, Value*)> do_in = [&](const Op& user, Value* lane) {
    Values operands;
    for (const Value* old : user.operands) {
      if (!varies(old)) operands.push_back(mapped(old));
      else if (old->type.is_tile()) operands.push_back(given.at(old).get(lane, old->shape()));
      else if (!old->is(Opcode::scratch)) operands.push_back(do_in(*old->op, lane));
      else operands.push_back(instance_of(build, mapped(old), session_->sharers.at(old), lanes().shape(), lane));
    }
    return build.build(
        {user.code, operands, user.attributes, user.results.empty() ? Type() : user.result()->type, user.text});
  };
  loop({build.index(0), build.index(count), build.index(step)}, {}, [&](Value* lane, const Values& /*carried*/) {
    const auto act = [&] {
      Value* result = do_in(op, lane);
      if (results) results->set(lane, result);
      return Values();
    };
    return branch(is_on.get(lane, {}), act, {});
  });
  if (results) map(op.result(), results->whole());
}

}  // namespace tegula::passes
