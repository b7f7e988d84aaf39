#include "backends/cpu/codegen/placement.hpp"

#include <algorithm>

namespace tegula::cpu {

using namespace ir;

size_t vector_axis(const Shape& shape) {
  size_t axis = shape.size();
  while (axis > 1 && shape[axis - 1] == 1) --axis;
  return axis > 0 ? axis - 1 : 0;
}

std::optional<Shape> kept_axes(const Op& op) {
  if (op.code != Opcode::reshape) return std::nullopt;
  const Shape& from = op.operands[0]->shape();
  Shape axes;
  int64_t next = 0;
  for (const int64_t extent : op.result()->shape()) {
    while (extent != 1 && from[next] == 1) ++next;
    if (extent != 1 && from[next] != extent) return std::nullopt;
    axes.push_back(extent == 1 ? -1 : next++);
  }
  return axes;
}

bool is_view_op(const Op& op) { return op.info().family == Family::rearrange && op.code != Opcode::concat; }

Placement::Placement(const Module& module, const Block& body) : Numbering(body), module_(module) {
  for (size_t index = ops_.size(); index-- > 0;) fuse(*ops_[index]);
}

// Fusing across a broadcast, a slice or a loop would compute an element many times.
void Placement::fuse(const Op& op) {
  if ((!is_elementwise(op.code) && !kept_axes(op)) || is_single(op.result())) return;
  const Op* consumer = nullptr;
  for (const Op* user : users_of(op.result())) {
    if (user->block != op.block || (is_view_op(*user) && !kept_axes(*user))) return;
    const bool passes_on = user->results.size() == 1 && is_fused(user->result());
    const Op* root = passes_on ? consumers_.at(user->result()) : user;
    if (consumer != nullptr && consumer != root) return;
    consumer = root;
  }
  consumers_[op.result()] = consumer;
}

bool Placement::precedes(const Value* value, const Op& op) const {
  if (!value->block->encloses(op.block)) return false;
  const auto made = spans_.find(value->op);
  return made == spans_.end() || made->second.last < spans_.at(&op).first;
}

void Placement::find_last_use(const Value* value, const Block* block, const Op*& last, bool& in_order,
                              std::unordered_set<const Value*>& seen) const {
  if (!seen.insert(value).second) return;
  for (const Op* user : users_of(value)) {
    const Op* outer = user;
    while (outer->block != block) outer = outer->block->parent;
    if (spans_.at(outer).first > spans_.at(last).first) last = outer;
    if (is_view_op(*user) && !kept_axes(*user)) in_order = false;
    if (user->results.size() == 1 && (is_view_op(*user) || is_fused(user->result())))
      find_last_use(user->result(), block, last, in_order, seen);
  }
}

bool Placement::only_reads_between(const Op& first, const Op& last) const {
  for (size_t index = spans_.at(&first).first; index < spans_.at(&last).first; ++index) {
    const Effect effect = ops_[index]->info().effect;
    if (effect != Effect::none && effect != Effect::nested && effect != Effect::reads) return false;
  }
  return true;
}

const Op* Placement::sole_consumer(const Value* value) const {
  const auto drops_columns = [&](const Op& op) {
    Shape first_ones(value->type.rank(), 0), shape = value->shape();
    first_ones.resize(2 * shape.size(), 1);
    shape.back() = op.result()->shape().back();
    return op.attributes == first_ones && op.result()->shape() == shape;
  };
  const Op* sole = nullptr;
  for (const Op* user : users_of(value)) {
    const Op* consumer = user;
    if (user->results.size() == 1 && is_fused(user->result())) consumer = consumers_.at(user->result());
    else if (kept_axes(*user) || (user->code == Opcode::extract && drops_columns(*user)))
      consumer = sole_consumer(user->result());
    if (consumer == nullptr || user->block != value->block || (sole != nullptr && sole != consumer)) return nullptr;
    sole = consumer;
  }
  return sole;
}

const Op* Placement::epilogue_write(const Value* result, const Op& maker,
                                    const std::vector<const Value*>& sources) const {
  const Op* write = sole_consumer(result);
  if (write == nullptr || write->code != Opcode::write || !only_reads_between(maker, *write)) return nullptr;
  const Shape& shape = write->operands[1]->shape();
  const auto is_overwritten = [&](const Value* source) {
    return source->is(Opcode::read) &&
           may_overlap(module_, memory_of(source->op->operands[0]), memory_of(write->operands[0]));
  };
  const bool keeps_rows =
      !shape.empty() && element_count(shape) / shape.back() == element_count(result->shape()) / result->shape().back();
  return keeps_rows && shape.back() > 1 && std::ranges::none_of(sources, is_overwritten) ? write : nullptr;
}

const Op* Placement::direct_write(const Value* result, const Op& maker) const {
  if (users_of(result).empty() || !ends_at(result, *users_of(result)[0])) return nullptr;
  const Op& user = *users_of(result)[0];
  if (kept_axes(user)) return direct_write(user.result(), maker);
  if (user.code != Opcode::write || !precedes(user.operands[0], maker) || !only_reads_between(maker, user))
    return nullptr;
  // An earlier read may still be in use, in place.
  const auto reads_it = [&](const Op* op) {
    return op->info().effect == Effect::reads && spans_.at(op).first < spans_.at(&user).first &&
           may_overlap(module_, memory_of(op->operands[0]), memory_of(user.operands[0]));
  };
  return std::ranges::none_of(ops_, reads_it) ? &user : nullptr;
}

bool Placement::can_read_in_place(const Op& read) const {
  const Op* last = &read;
  bool in_order = true;
  std::unordered_set<const Value*> seen;
  find_last_use(read.result(), read.block, last, in_order, seen);
  // Writing each element over the one that it was computed from is safe.
  const bool updates = in_order && last->code == Opcode::write && last->operands[0] == read.operands[0];
  for (size_t index = spans_.at(&read).first; index <= spans_.at(last).last; ++index) {
    const Op& op = *ops_[index];
    if (op.code == Opcode::barrier || op.code == Opcode::call) return false;  // other code runs there
    if (op.info().effect == Effect::writes && !(updates && &op == last) &&
        may_overlap(module_, memory_of(op.operands[0]), memory_of(read.operands[0])))
      return false;
  }
  return true;
}

}  // namespace tegula::cpu
