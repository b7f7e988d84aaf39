#include "passes/staging.hpp"

#include <algorithm>

namespace tegula::passes {

using namespace ir;

Space space_of(Value* view) {
  const Value* memory = memory_of(view);
  return memory->op != nullptr ? static_cast<Space>(memory->op->attributes[0]) : Space::global;
}

bool needs_staging(const Op& op) {
  return (op.code == Opcode::load || op.code == Opcode::store) && element_count(moved_tile(op)->shape()) > 1 &&
         !is_near(space_of(op.operands[0]));
}

std::vector<Touch> touches_in(const Block& block, const Module& module) {
  std::vector<Touch> touches;
  walk(block, [&](const Op& op) {
    const Effect effect = op.info().effect;
    if (effect != Effect::reads && effect != Effect::writes) return;
    for (size_t index = 0; index < op.operands.size(); ++index) {
      if (op.operands[index]->type.is_tile()) continue;
      const Value* memory = memory_of(op.operands[index]);
      if (const Parameter* parameter = parameter_of(module, memory))
        memory = memory->block->argument(parameter->overlap_group);
      const bool writes = op.code == Opcode::call ? module.function_named(op.text)->body->argument(index)->type.writable
                                                  : effect == Effect::writes && index == 0;
      touches.push_back({&op, memory, writes});
    }
  });
  return touches;
}

Stager::Stager(const Module& module, const Scratchpad& device) : module_(module), device_(device) {
  walk(*module.kernel.body, [&](const Op& op) {
    for (size_t index = 0; index < op.operands.size(); ++index)
      if (op.code != Opcode::mma || index != 1) not_only_weights_.insert(op.operands[index]);
  });
}

bool Stager::in_async() const {
  for (const Block* block = &builder().block(); block->parent != nullptr; block = block->outer())
    if (block->parent->code == Opcode::async) return true;
  return false;
}

bool Stager::is_aligned(const Value* index, int64_t stride) {
  return facts_(index).divisor * (stride % device_.alignment) % device_.alignment == 0;
}

// The strides in bytes of a view of a scratch, if its first element is known to be aligned however it is clipped.
std::optional<Shape> Stager::aligned_strides(const Value* view) {
  const Op& op = *view->op;
  if (op.code == Opcode::scratch) {
    Shape strides = row_major_strides(view->shape());
    for (int64_t& stride : strides) stride *= bytes_of(view->dtype());
    return strides;
  }
  std::optional<Shape> strides = aligned_strides(op.operands[0]);
  if (!strides) return std::nullopt;
  if (op.code == Opcode::index && is_aligned(op.operands[1], strides->front()))
    return Shape(strides->begin() + 1, strides->end());
  if (op.code == Opcode::permute) {
    Shape permuted;
    for (const int64_t axis : op.attributes) permuted.push_back((*strides)[axis]);
    return permuted;
  }
  if (op.code == Opcode::split) {
    const int64_t stride = (*strides)[op.attributes[0]] % device_.alignment;
    strides->insert(strides->begin() + op.attributes[0], stride * op.attributes[1]);
    return strides;
  }
  if (op.code != Opcode::slice) return std::nullopt;
  for (size_t axis = 0; axis < strides->size(); ++axis) {
    const int64_t stride = (*strides)[axis];
    if (!is_aligned(op.operands[1 + axis], stride) || (op.attributes[axis] != 1 && stride % device_.alignment != 0))
      return std::nullopt;
  }
  return strides;
}

bool Stager::can_copy(const Op& access) {
  const Space far = space_of(access.operands[0]);
  if (!(access.code == Opcode::load ? device_.can_copy(far, Space::core) : device_.can_copy(Space::core, far)))
    return false;
  if (far != Space::cluster) return true;
  const std::optional<Shape> strides = aligned_strides(access.operands[0]);
  for (size_t axis = 0; strides && axis < strides->size(); ++axis)
    if (!is_aligned(access.operands[1 + axis], (*strides)[axis])) return false;
  return strides.has_value();
}

bool Stager::suits_weight_memory(const Value* operand, Space from) const {
  // A parameter may turn out to be in chip memory.
  if (from == Space::global && device_.capacity(Space::chip) > 0 && !device_.can_copy(Space::chip, Space::weight))
    return false;
  return std::ranges::count(device_.weight_types, operand->dtype()) > 0 && device_.can_copy(from, Space::weight);
}

Space Stager::slot_space(const Op& access) const {
  const bool is_weight = access.code == Opcode::load && !not_only_weights_.contains(access.result()) &&
                         suits_weight_memory(access.result(), space_of(access.operands[0]));
  return is_weight ? Space::weight : Space::core;
}

int64_t Stager::slot_elements(const Type& tile) const {
  return round_up(element_count(tile.shape), ceil_div(device_.alignment, bytes_of(tile.dtype)));
}

Stager::Slots Stager::make_slots(const Value* tile, std::string_view role, Space space, int64_t count) const {
  const Type& type = tile->type;
  Shape shape = type.shape;
  if (count > 1) {
    if (slot_elements(type) != element_count(shape) || shape.size() == max_rank) shape = {slot_elements(type)};
    shape.insert(shape.begin(), count);
  }
  const std::string label = fmt::format("{}{}{} {}", role, tile->name.empty() ? "" : " of ", tile->name, type);
  return {
      builder().build({Opcode::scratch, {}, {static_cast<int64_t>(space)}, Type::view(type.dtype, shape, true), label}),
      type};
}

Value* Stager::slot(const Slots& slots, Value* number) const {
  Value* view = builder().op(Opcode::index, {slots.scratch, number});
  const Shape& shape = slots.tile.shape;
  if (view->shape() == shape) return view;
  view = slice(view, {builder().index(0)}, {element_count(shape)});
  for (size_t axis = shape.size() - 1; axis > 0; --axis) view = builder().op(Opcode::split, {view}, {0, shape[axis]});
  return view;
}

Value* Stager::slice(Value* view, Values at, const Shape& shape) const {
  at.insert(at.begin(), view);
  for (const int64_t extent : shape) at.push_back(builder().index(extent));
  return builder().op(Opcode::slice, std::move(at), Shape(shape.size(), 1));
}

Value* Stager::covered(const Op& access) const {
  const Shape& shape = moved_tile(access)->shape();
  Value* view = mapped(access.operands[0]);
  auto at = std::span(access.operands).subspan(1, view->type.rank());
  for (; at.size() > shape.size(); at = at.subspan(1)) view = builder().op(Opcode::index, {view, mapped(at[0])});
  return slice(view, mapped(at), shape);
}

Value* Stager::start_load(const Op& load, Value* to) const {
  return builder().op(Opcode::copy, {to, covered(load), mapped(load.operands.back())});
}

Value* Stager::start_copy(Value* to, Value* from, const Values& after) const {
  Values operands = {to, from, builder().constant(0, Type::tile(to->dtype()))};
  operands.insert(operands.end(), after.begin(), after.end());
  return builder().op(Opcode::copy, std::move(operands));
}

Value* Stager::load_whole(Value* view, const Type& tile) const {
  Values operands(1 + tile.rank(), builder().index(0));
  operands[0] = view;
  operands.push_back(builder().constant(0, Type::tile(tile.dtype)));
  return builder().build({Opcode::load, std::move(operands), {}, tile});
}

void Stager::store_whole(Value* view, Value* tile) const {
  Values operands(1 + tile->type.rank(), builder().index(0));
  operands[0] = view;
  operands.push_back(tile);
  builder().op(Opcode::store, std::move(operands));
}

}  // namespace tegula::passes
