#include "exec/states.hpp"

#include <algorithm>
#include <bit>

#include "exec/kv_cache.hpp"
#include "runtime/memory/device_memory.hpp"

namespace tegula::graph {
namespace {

using runtime::state_of;

bool is_aligned(const Buffer& buffer) {
  return std::bit_cast<std::uintptr_t>(state_of(buffer).data) % runtime::buffer_alignment == 0;
}
bool suits_kernels(const Buffer& buffer) { return runtime::is_dense(state_of(buffer)) && is_aligned(buffer); }

bool suits_port(const Buffer& buffer, const Port& port, Symbols symbols) {
  if (port.strides.empty()) return suits_kernels(buffer);
  for (size_t axis = 0; axis < port.strides.size(); ++axis)
    if (buffer.shape()[axis] > 1 && state_of(buffer).strides[axis] != port.strides[axis].evaluate(symbols))
      return false;
  return is_aligned(buffer);
}

// For each output, whether it overlaps an input or another output. A training step has hundreds of both.
std::vector<bool> overlapping(std::span<const Buffer> outputs, std::span<const Buffer> inputs) {
  std::vector<std::pair<ByteRange, size_t>> ranges;
  for (const std::span<const Buffer> buffers : {outputs, inputs})
    for (const Buffer& buffer : buffers)
      ranges.emplace_back(runtime::addresses_of(runtime::state_of(buffer)), ranges.size());
  std::vector<bool> overlaps(ranges.size());
  std::erase_if(ranges, [](const auto& entry) { return entry.first.size() == 0; });
  std::ranges::sort(ranges, {}, [](const auto& entry) { return entry.first.begin; });
  std::uintptr_t reach = 0;
  for (size_t at = 0; at < ranges.size(); ++at) {
    const auto& [range, index] = ranges[at];
    overlaps[index] = range.begin < reach || (at + 1 < ranges.size() && ranges[at + 1].first.begin < range.end);
    reach = std::max(reach, range.end);
  }
  return overlaps;
}

// How the buffers of a group of states lie.
struct Group {
  std::optional<int64_t> capacity = {};
  bool is_usable = true;  // the outputs are aligned, and have one capacity
  bool is_in_place = true;

  void add(const State& state, const Buffer& input, const Buffer& output) {
    if (!state.axis) {
      is_usable &= suits_kernels(output);
      is_in_place &=
          state_of(input).data == state_of(output).data && suits_kernels(input) && input.size() == output.size();
    } else {
      const std::optional<int64_t> own = capacity_of(output, *state.axis);
      is_usable &= own && is_aligned(output) && *own == capacity.value_or(*own);
      is_in_place &= starts_with(output, input);
      capacity = own;
    }
    is_in_place &= is_usable;
  }
};

class Groups {
 public:
  Groups(const Plan& plan, std::span<const Buffer> inputs, std::span<const Buffer> outputs)
      : first_symbol_(plan.symbols.size()), groups_(plan.own_symbols) {
    for (const State& state : plan.states) of(state).add(state, inputs[state.input], outputs[state.output]);
  }

  Group& of(const State& state) { return groups_[state.first_symbol - first_symbol_]; }

 private:
  size_t first_symbol_;
  std::vector<Group> groups_;
};

// An input that is in place is its output, and so does not count.
std::vector<bool> overlapping(const Plan& plan, Groups& groups, std::span<const Buffer> inputs,
                              std::span<const Buffer> outputs) {
  if (plan.states.empty()) return overlapping(outputs, inputs);
  std::vector<bool> is_in_place(inputs.size());
  for (const State& state : plan.states) is_in_place[state.input] = groups.of(state).is_in_place;
  std::vector<Buffer> others;
  for (size_t index = 0; index < inputs.size(); ++index)
    if (!is_in_place[index]) others.push_back(inputs[index]);
  std::vector<bool> overlaps = overlapping(outputs, others);

  bool has_changed = false;
  for (const State& state : plan.states) {
    if (!overlaps[state.output]) continue;
    has_changed |= groups.of(state).is_in_place;
    groups.of(state) = {.is_usable = false, .is_in_place = false};
  }
  return has_changed ? overlapping(plan, groups, inputs, outputs) : overlaps;
}

}  // namespace

std::vector<Buffer> new_outputs(const Plan& plan, const Shape& symbols, std::span<const Buffer> inputs,
                                bool may_append) {
  std::vector<const State*> states(plan.outputs.size());
  for (const State& state : plan.states) states[state.output] = &state;
  std::vector<Buffer> outputs;
  outputs.reserve(plan.outputs.size());
  for (const Port& output : plan.outputs) {
    const State* state = states[outputs.size()];
    const Shape shape = evaluate(output.shape, symbols);
    if (state == nullptr || !state->axis || shape == inputs[state->input].shape())
      outputs.push_back(runtime::allocate(shape, output.dtype));
    else if (may_append) outputs.push_back(grown(inputs[state->input], shape, *state->axis));
    else outputs.push_back(with_spare_capacity(shape, output.dtype, *state->axis));
  }
  // Unless its whole group is in place, a state is written in full, and so must not share its input's memory.
  Groups groups(plan, inputs, outputs);
  for (const State& state : plan.states) {
    Buffer& output = outputs[state.output];
    if (state.axis && !groups.of(state).is_in_place && starts_with(output, inputs[state.input]))
      output = with_spare_capacity(output.shape(), output.dtype(), *state.axis);
  }
  return outputs;
}

UsedAsItIs settle_states(const Plan& plan, Shape& symbols, std::span<const Buffer> inputs,
                         std::span<const Buffer> outputs, bool outputs_are_new) {
  Groups groups(plan, inputs, outputs);
  UsedAsItIs used{{}, outputs_are_new ? std::vector<bool>(outputs.size()) : overlapping(plan, groups, inputs, outputs)};
  used.outputs.resize(outputs.size());
  for (size_t index = 0; index < outputs.size(); ++index)
    used.outputs[index] = !used.outputs[index] && suits_port(outputs[index], plan.outputs[index], symbols);
  for (size_t index = 0; index < inputs.size(); ++index)
    used.inputs.push_back(suits_port(inputs[index], plan.inputs[index], symbols));
  for (const State& state : plan.states) {
    const Group& group = groups.of(state);
    if (!group.is_usable) continue;
    used.outputs[state.output] = true;
    if (group.is_in_place) used.inputs[state.input] = true;
    symbols[state.first_symbol] = group.is_in_place ? 1 : 0;
    symbols[state.first_symbol + 1] = group.capacity.value_or(0);
  }
  return used;
}

}  // namespace tegula::graph
