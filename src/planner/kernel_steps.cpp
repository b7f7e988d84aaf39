#include "planner/kernel_steps.hpp"

#include <algorithm>
#include <ranges>

#include "planner/rounding.hpp"
#include "planner/row_space.hpp"
#include "planner/split_reductions.hpp"
#include "runtime/memory/device_memory.hpp"

namespace tegula::graph {

using Kind = Instruction::Kind;

void KernelSteps::begin_anchor(Step& step, Value anchor) {
  const auto& [family, pads] = anchor->as<attr::Anchor>();
  step.fused.family = family;
  step.fused.allows_tf32 = anchor->allows_tf32 && anchor->operands[0]->dtype == f32 && draft_.is_on_gpu();
  for (const Dim& extent : step.space) step.axes.push_back({.fixed = extent.is_constant()});
  step.depth_is_fixed = anchor->operands[0]->shape.back().is_constant();
  if (!pads.empty()) step.pads = pads;
  kernels::Convolution window = step.fused.window();
  append(step, {Kind::anchor, anchor->dtype});
  const size_t first = step.arguments.size();
  step.arguments.resize(anchor->operands.size());
  for (size_t index = first; index < anchor->operands.size(); ++index) {
    const Value operand = anchor->operands[index];
    if (is_left_to_readers(root_of(operand))) append_prologue(step, index, operand);
    else step.arguments[index] = operands_.anchor_operand(anchor, index, window);
  }
  if (anchor->op == Op::matmul && draft_.is_on_gpu())
    for (size_t index = 0; index < step.arguments.size(); ++index)
      step.arguments[index] = operands_.with_aligned_rows(anchor, anchor->operands[index], step.arguments[index]);
  if (window.winograd != 0) step.fused.family = window;
  note_origins(step, anchor);
}

// The views between the ops and the anchor are applied to each source instead.
void KernelSteps::append_prologue(Step& step, size_t slot, Value operand) {
  Values views;
  Value last = operand;
  for (; last->is_view(); last = last->operands[0]) views.push_back(last);
  std::map<Value, size_t> made;
  const std::function<size_t(Value)> make = [&](Value value) {
    if (made.contains(value)) return made[value];
    if (!is_left_to_readers(value)) return made[value] = append_source(step, slot, value, views);
    Instruction instruction = instruction_for(value);
    std::ranges::transform(value->operands, std::back_inserter(instruction.operands), make);
    note_origins(step, value);
    return made[value] = append(step, std::move(instruction));
  };
  append(step, {.kind = Kind::feed, .dtype = operand->dtype, .operands = {make(last)}, .argument = slot + 1});
}

size_t KernelSteps::append_source(Step& step, size_t slot, Value value, const Values& views) {
  if (const std::optional<Word> word = uniform_value(value))
    return append(step, {.kind = Kind::literal, .dtype = value->dtype, .literal = *word});
  if (value->op == Op::broadcast) {
    const auto [storage, layout] = draft_.tensor_of(value->operands[0]);
    return append_access(step, {storage, {Dims(step.space.size(), 1), Dims(step.space.size()), layout.offset}});
  }
  // The first source stands in the operand's own place, where the schedule and the kernel find its shape.
  const size_t place = step.arguments[slot].storage ? step.arguments.size() : slot;
  step.arguments.resize(std::max(step.arguments.size(), place + 1));
  step.arguments[place] = through(draft_.tensor_of(value), views, value);
  return append(step, {.kind = Kind::read, .dtype = value->dtype, .argument = place + 1});
}

Tensor KernelSteps::through(Tensor tensor, const Values& views, Value reader) {
  for (const Value view : views | std::views::reverse) {
    if (!tensor.layout.viewed(*view)) tensor = draft_.dense_copy(tensor, row_major(tensor.layout.rank()), reader);
    tensor.layout = tensor.layout.viewed(*view).value();
  }
  return tensor;
}

void KernelSteps::finish_kernel(Step step, const Group& group) {
  note_repeats(step);
  keep_telling_roundings(step.fused);
  if (group.members[0]->is_constant) draft_.kernels.run_now(step);
  else std::ranges::move(split_reduction(std::move(step), draft_.is_on_gpu()), std::back_inserter(draft_.steps));
}

void KernelSteps::plan_update(const Group& group, bool may_overwrite) {
  const Value node = group.leader, data = node->operands[0];
  Tensor result = draft_.placement.choose(node, row_major(node->rank()));
  draft_.placement.forget(node);
  if (data->op == Op::blank || may_overwrite) result = draft_.tensor_of(data);
  else draft_.copy(draft_.tensor_of(data), result, node, draft_.usage.needed(node));
  Step step{.fused = {},
            .space = node->shape,
            .arguments = {result},
            .condition = draft_.usage.needed(node),
            .declined = group.declined};
  begin_anchor(step, node);
  draft_.define(node, result);
  finish_kernel(std::move(step), group);
}

Instruction KernelSteps::instruction_for(Value member) const {
  if (member->op == Op::iota) return {Kind::iota, member->dtype};
  if (member->op == Op::reduce)
    return {.kind = Kind::reduce, .dtype = member->dtype, .reduction = member->as<attr::Reduce>().reduction};
  const auto& [code, custom, is_loose] = member->as<attr::Elementwise>();
  return {.kind = Kind::elementwise,
          .dtype = member->dtype,
          .code = code,
          .custom = custom,
          .skips_rounding = is_loose && draft_.is_on_gpu()};
}

std::optional<Tensor> KernelSteps::in_space(const Group& group, Value member, const Tensor& tensor) const {
  if (group.leader == nullptr) return tensor;
  const auto layout = tensor.layout.transposed(fusion_.positions[member->id].order()).reshaped(group.space);
  return layout ? std::optional(Tensor{tensor.storage, *layout}) : std::nullopt;
}

size_t KernelSteps::append_operand(Step& step, const Group& group, Value member, Value operand, Values views) {
  if (const std::optional<Word> word = uniform_value(operand))
    return append(step, {.kind = Kind::literal, .dtype = operand->dtype, .literal = *word});
  if (const Value root = root_of(operand); fusion_.recomputed[root->id] > 0 || is_left_to_readers(root))
    return append_recomputed(step, group, member, operand, std::move(views));
  const Tensor tensor = through(draft_.tensor_of(operand), views, member);
  std::optional<Tensor> seen = in_space(group, member, tensor);
  if (!seen) seen = in_space(group, member, draft_.dense_copy(tensor, fusion_.positions[member->id].order(), member));
  const auto same = std::ranges::find_if(step.fused.instructions, [&](const Instruction& instruction) {
    return instruction.kind == Kind::load && step.arguments[instruction.argument - 1] == seen;
  });
  if (same != step.fused.instructions.end()) return static_cast<size_t>(same - step.fused.instructions.begin());
  return append_access(step, seen.value());
}

size_t KernelSteps::append_recomputed(Step& step, const Group& group, Value member, Value value, Values views) {
  for (; value->is_view(); value = value->operands[0]) views.push_back(value);
  Instruction instruction = instruction_for(value);
  for (const Value operand : value->operands)
    instruction.operands.push_back(append_operand(step, group, member, operand, views));
  note_origins(step, value);
  const std::vector<Instruction>& all = step.fused.instructions;
  const auto same = std::ranges::find(all, instruction);
  return same != all.end() ? static_cast<size_t>(same - all.begin()) : append(step, std::move(instruction));
}

bool KernelSteps::is_read_outside(const Group& group, Value value) const {
  return !draft_.usage.outputs(value).empty() || std::ranges::any_of(draft_.usage.users(value), [&](Value user) {
    if (user->is_view()) return is_read_outside(group, user);
    return std::ranges::count(group.members, user) == 0 || (is_left_to_readers(user) && is_read_outside(group, user));
  });
}

Tensor KernelSteps::place_for(const Group& group, Value member, const Order& natural) {
  constexpr int64_t shortest_row = 256, fewest_rows = 128;
  const int64_t row = member->rank() > 1 ? member->shape[natural.back()].constant().value_or(0) : 0;
  const int64_t run = runtime::buffer_alignment / bytes_of(member->dtype);
  if (!draft_.is_on_gpu() || member->is_constant || row < shortest_row || row % run == 0 ||
      product(member->shape).estimate() < double(fewest_rows * row))
    return draft_.placement.choose(member, natural);
  const std::optional<Tensor> wished = draft_.placement.wish(member, natural);
  const auto is_aligned = [&](const Dim& stride) { return stride == 1 || exact_div(stride, run); };
  const bool is_matmul = group.leader != nullptr && group.leader->op == Op::matmul;
  if (wished && (!is_matmul || std::ranges::all_of(wished->layout.strides, is_aligned))) return *wished;
  return with_padded_rows(member->dtype, member->shape, natural, false);
}

void KernelSteps::append_store(Step& step, const Group& group, Value member, size_t instruction, const Order& natural) {
  Tensor tensor = place_for(group, member, natural);
  const std::optional<Tensor> seen = in_space(group, member, tensor);
  const bool stores_runs = group.leader != nullptr && group.leader->traits().stores_runs;
  if (!seen || (stores_runs && seen->layout.strides.back() != 1 && group.space.back() != 1))
    tensor = fresh_tensor(member->dtype, member->shape, natural, false);
  append_access(step, in_space(group, member, tensor).value(), {instruction});
  draft_.define(member, tensor);
}

Values KernelSteps::members_to_compute(const Group& group) const {
  Values members;
  const auto reads = [&](Value member) {
    return std::ranges::any_of(members,
                               [&](Value user) { return std::ranges::count(user->operands, member, root_of) > 0; });
  };
  for (const Value member : group.members | std::views::reverse)
    if (!is_left_to_readers(member) || reads(member)) members.insert(members.begin(), member);
  return members;
}

void KernelSteps::plan_kernel(const Group& group) {
  const Values members = members_to_compute(group);
  if (members.empty()) return;
  Step step{.fused = {},
            .space = group.space,
            .condition = draft_.usage.needed(group.members[0]),
            .declined = group.declined};
  std::map<Value, size_t> instructions;
  if (group.leader != nullptr) {
    begin_anchor(step, group.leader);
    instructions[group.leader] = 0;
  }
  for (const Value member : members) {
    if (member == group.leader) continue;
    Instruction instruction = instruction_for(member);
    for (const Value operand : member->operands) {
      const auto made_here = instructions.find(root_of(operand));
      instruction.operands.push_back(made_here != instructions.end() ? made_here->second
                                                                     : append_operand(step, group, member, operand));
    }
    instructions[member] = append(step, std::move(instruction));
    note_origins(step, member);
  }

  std::vector<Layout> operands;
  for (const Tensor& tensor : step.arguments) operands.push_back(tensor.layout);
  for (const Value member : group.members) {
    if (is_left_to_readers(member) || !is_read_outside(group, member)) continue;
    append_store(
        step, group, member, instructions[member],
        group.leader != nullptr ? fusion_.positions[member->id].order() : dominant_order(operands, member->rank()));
  }
  if (group.leader == nullptr) arrange_row_space(step, group.reduced, draft_.is_on_cpu());
  finish_kernel(std::move(step), group);
}

}  // namespace tegula::graph
