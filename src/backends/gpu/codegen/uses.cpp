#include "backends/gpu/codegen/uses.hpp"

#include <algorithm>

#include "backends/gpu/ir/layout.hpp"

namespace tegula::gpu {

using namespace ir;

namespace {

bool is_view(const Op& op) { return op.info().family == Family::rearrange && op.code != Opcode::concat; }

bool may_be_lazy(const Op& op) {
  if (op.code == Opcode::window) return true;
  return (is_elementwise(op.code) || is_view(op) || op.code == Opcode::read) && !is_single(op.result());
}

}  // namespace

std::optional<Shape> operand_axes(const Op& op) {
  if (op.code == Opcode::transpose) return op.attributes;
  if (op.code != Opcode::reshape && op.code != Opcode::broadcast) return std::nullopt;
  const Shape &from = op.operands[0]->shape(), &to = op.result()->shape();
  Shape axes;
  int64_t next = op.code == Opcode::broadcast ? std::ssize(from) - std::ssize(to) : 0;
  for (const int64_t extent : to) {
    if (op.code == Opcode::broadcast) {
      axes.push_back(next >= 0 && from[next] != 1 ? next : no_axis);
      ++next;
      continue;
    }
    while (extent != 1 && from[next] == 1) ++next;
    if (extent != 1 && from[next] != extent) return std::nullopt;
    axes.push_back(extent == 1 ? no_axis : next++);
  }
  return axes;
}

bool keeps_rows(const Op& op) {
  const Shape &from = op.operands[0]->shape(), &to = op.result()->shape();
  return op.code == Opcode::reshape && !from.empty() && !to.empty() && from.back() == to.back();
}

bool is_only_read(const Module& module, const Value* view) {
  return std::ranges::none_of(module.kernel.body->arguments, [&](const auto& other) {
    return other->type.is_view() && other->type.writable && may_overlap(module, view, other.get());
  });
}

Uses::Uses(const Module& module, const Block& body) : Numbering(body), module_(module) {
  for (size_t index = ops_.size(); index-- > 0;)
    if (may_be_lazy(*ops_[index]) || ops_[index]->code == Opcode::scratch) follow(*ops_[index]);
}

// Each thread then computes one element, and not one for each of its many columns.
bool Uses::is_vector_for_epilogue(const Op& op, Span needed) const {
  const size_t here = spans_.at(&op).first;
  if (is_view(op) || is_single(op.result()) || needed.last <= here || needed.first >= ops_.size()) return false;
  const auto is_broadcast = [&](const Op* user) {
    while (user->code == Opcode::reshape && users_of(user->result()).size() == 1) user = users_of(user->result())[0];
    return user->code == Opcode::broadcast;
  };
  return std::ranges::any_of(users_of(op.result()), is_broadcast) &&
         std::ranges::count(std::span(ops_).first(needed.last).subspan(here), Opcode::fetch, &Op::code) > 0;
}

// Weights that are read ahead of other work, such as a matmul's prologue, are meant to arrive while that is done. An
// mma's operands have ways of their own to arrive early.
bool Uses::is_read_ahead(const Op& op, Span needed) const {
  const Parameter* parameter = op.code == Opcode::read ? parameter_of(module_, memory_of(op.operands[0])) : nullptr;
  const size_t here = spans_.at(&op).first;
  if (parameter == nullptr || !parameter->is_settled || needed.first <= here || needed.first >= ops_.size())
    return false;
  const auto writes = [](const Op* later) { return later->info().effect == Effect::writes; };
  return std::ranges::any_of(std::span(ops_).first(needed.first).subspan(here), writes) &&
         std::ranges::count(ops_, Opcode::mma, &Op::code) == 0;
}

void Uses::follow(const Op& op) {
  const Value* value = op.result();
  const size_t here = spans_.at(&op).first;
  Span needed{ops_.size(), here};
  std::unordered_set<const Op*> consumers;
  for (const Op* user : users_of(value)) {
    const Value* next = may_be_lazy(*user) && !is_pinned(user->result()) ? user->result() : nullptr;
    const Op* beside = user;
    for (; beside->block != op.block; beside = beside->block->parent)
      if (const Opcode outer = beside->block->parent->code; outer == Opcode::loop || outer == Opcode::loop_while)
        repeated_.insert(value);
    if (repeated_.contains(next)) repeated_.insert(value);
    const Span span = next != nullptr && beside == user ? needed_.at(next) : spans_.at(beside);
    needed = {std::min(needed.first, span.first), std::max(needed.last, span.last)};
    consumers.insert(beside != user ? nullptr : has_one_consumer(next) ? consumers_.at(next) : user);
  }
  needed_[value] = needed;
  if (!value->type.is_tile()) return;

  const auto spoils = [&](const Op* later) {
    if (later->code == Opcode::barrier || later->code == Opcode::call) return true;
    return later->info().effect == Effect::writes &&
           may_overlap(module_, memory_of(later->operands[0]), memory_of(op.operands[0]));
  };
  // A slot of a ring is as good as registers, and stays until its last reader is done.
  const bool is_in_ring =
      op.code == Opcode::read && std::ranges::count(users_of(memory_of(op.operands[0])), Opcode::fetch, &Op::code) > 0;
  if ((!is_in_ring && ((repeated_.contains(value) && !is_view(op)) || is_vector_for_epilogue(op, needed))) ||
      is_read_ahead(op, needed) ||
      (op.code == Opcode::read && std::ranges::any_of(std::span(ops_).first(needed.last + 1).subspan(here), spoils)))
    pinned_.insert(value);
  else if (consumers.size() == 1 && *consumers.begin() != nullptr) consumers_[value] = *consumers.begin();
}

bool Uses::starts(const Op& op, const Value* scratch) const {
  return spans_.at(&op).first == needed_.at(scratch).first;
}
bool Uses::ends(const Op& op, const Value* scratch) const { return spans_.at(&op).last == needed_.at(scratch).last; }

}  // namespace tegula::gpu
