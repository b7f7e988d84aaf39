#include "backends/interp/work_group.hpp"

#include <algorithm>

#include "ir/scalar.hpp"
#include "runtime/launch/reports.hpp"

namespace tegula::interp {
namespace {

using ir::Op;
using ir::Opcode;

Scope scope_of(const Op& stop) {
  return stop.code == Opcode::meet ? static_cast<Scope>(stop.attributes[1]) : Scope::subgroup;
}

}  // namespace

WorkGroup::Item::Item(WorkGroup& group) : group_(group), interpreter_(group.outer_, &group.op_.region()) {
  if (group.meets_) turns.emplace([this] { run(); });
}

void WorkGroup::Item::run() {
  const Shape strides = row_major_strides(group_.extents_);
  std::vector<Word> ids;
  for (size_t axis = 0; axis < strides.size(); ++axis) ids.push_back(number / strides[axis] % group_.extents_[axis]);
  ids.push_back(number / group_.subgroup_size_);
  ids.push_back(number % group_.subgroup_size_);
  interpreter_.run_region(group_.op_.region(), ids, group_.task_, *this);
  has_ended = true;
}

std::byte* WorkGroup::Item::allocate(const Op& scratch, int64_t bytes, int64_t depth) {
  if (depth > 0 || scratch.text == ir::private_label) return LoneTask::allocate(scratch, bytes, depth);
  const bool is_the_groups = static_cast<Space>(scratch.attributes[0]) == Space::cluster;
  const std::pair key(&scratch, is_the_groups ? 0 : number / group_.subgroup_size_);
  return group_.shared_.try_emplace(key, static_cast<size_t>(bytes), unwritten).first->second.data();
}

void WorkGroup::Item::barrier(const Op& op) {
  stop = &op;
  turns->give_way();
}

Word WorkGroup::Item::across(const Op& op, Word own) {
  value = own;
  barrier(op);
  return value;
}

WorkGroup::WorkGroup(Interpreter& outer, const runtime::Launch& launch, const Op& op)
    : outer_(outer),
      launch_(launch),
      op_(op),
      subgroup_size_(op.attributes[0]),
      extents_(op.attributes.begin() + 1, op.attributes.end()) {
  ir::walk(op.region(),
           [&](const Op& inner) { meets_ = meets_ || inner.code == Opcode::meet || inner.code == Opcode::across; });
}

void WorkGroup::run(int64_t count, int64_t task) {
  count = std::clamp<int64_t>(count, 1, element_count(extents_));
  task_ = task;
  shared_.clear();
  for (int64_t number = 0; number < count; ++number) {
    if (std::ssize(items_) <= (meets_ ? number : 0)) items_.emplace_back(*this);
    Item& item = items_[meets_ ? number : 0];
    item.number = number;
    item.has_ended = false;
    if (!meets_) item.run();
  }
  if (!meets_) return;
  for (bool moves = true; moves;) {
    for (Item& item : std::ranges::subrange(items_.begin(), items_.begin() + count))
      if (!item.has_ended && item.stop == nullptr) item.turns->resume();
    moves = release(0, count, Scope::group);
    for (int64_t first = 0; first < count; first += subgroup_size_)
      moves = release(first, std::min(first + subgroup_size_, count), Scope::subgroup) || moves;
  }
  if (!std::all_of(items_.begin(), items_.begin() + count, [](const Item& item) { return item.has_ended; }))
    fail_to_meet(count);
}

bool WorkGroup::release(int64_t first, int64_t last, Scope scope) {
  const std::ranges::subrange items(items_.begin() + first, items_.begin() + last);
  const Op* const stop = items.front().stop;
  if (stop == nullptr || scope_of(*stop) != scope || std::ranges::count(items, stop, &Item::stop) != last - first)
    return false;
  Word total = items.front().value;
  if (stop->code == Opcode::across) {
    const DType type = stop->result()->dtype(), wide = is_half(type) ? f32 : type;
    for (const Item& item : items.next())
      total = ir::evaluate(*ir::combiner_of(*stop), wide, wide, std::array{total, item.value});
    if (wide != type) total = float_word(to_double(total), type);
  }
  for (Item& item : items) {
    item.stop = nullptr;
    item.value = total;
  }
  return true;
}

// Items that wait for their sub-group are what keeps the others from the group's barrier.
void WorkGroup::fail_to_meet(int64_t count) const {
  const Op* stop = nullptr;
  for (const Item& item : std::ranges::subrange(items_.begin(), items_.begin() + count))
    if (item.stop != nullptr && item.stop->code == Opcode::meet &&
        (stop == nullptr || scope_of(*item.stop) == Scope::subgroup))
      stop = item.stop;
  if (stop == nullptr) fail(ErrorKind::fault, op_.location, "a sub-group must meet before an across");
  runtime::fail_check(launch_, stop->attributes[0], task_);
}

}  // namespace tegula::interp
