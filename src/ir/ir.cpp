#include "ir/ir.hpp"

#include <algorithm>

namespace tegula::ir {

std::string type_text(const Type& type) {
  if (type.kind == Type::Kind::none) return "nothing";
  std::string text(name_of(type.dtype));
  for (size_t axis = 0; axis < type.rank(); ++axis)
    text += (axis == 0 ? "[" : ", ") + (type.shape[axis] == dynamic ? "?" : std::to_string(type.shape[axis]));
  if (type.rank() > 0) text += "]";
  if (type.is_tile()) return text;
  return fmt::format("{}{}<{}>", type.writable ? "mut " : "", type.is_view() ? "view" : "window", text);
}

Value* Block::add_argument(Type type, std::string name) {
  return arguments.emplace_back(std::make_unique<Value>(Value{std::move(type), nullptr, this, std::move(name)})).get();
}

Block* Block::outer() const { return parent != nullptr ? parent->block : nullptr; }

bool Block::encloses(const Block* other) const {
  while (other != nullptr && other != this) other = other->outer();
  return other == this;
}

Value* Op::add_result(Type type) {
  return results.emplace_back(std::make_unique<Value>(Value{std::move(type), this, block, {}})).get();
}

Block& Op::add_region() {
  Block& region = *regions.emplace_back(std::make_unique<Block>());
  region.parent = this;
  return region;
}

const Function* Module::function_named(std::string_view name) const {
  const auto found = std::ranges::find(functions, name, &Function::name);
  return found == functions.end() ? nullptr : &*found;
}

void walk(const Block& block, const std::function<void(Op&)>& visit) {
  for (const auto& op : block.ops) {
    visit(*op);
    for (const auto& region : op->regions) walk(*region, visit);
  }
}

Values results_of(const Op& op) {
  Values results;
  for (const auto& result : op.results) results.push_back(result.get());
  return results;
}

std::optional<Word> uniform_constant(const Value* value) {
  if (!value->is(Opcode::constant) || value->op->attributes.size() != 1) return std::nullopt;
  return value->op->attributes[0];
}

bool has_side_effects(const Op& op) {
  const Effect effect = op.info().effect;
  if (effect != Effect::nested) return effect != Effect::none && effect != Effect::allocates && effect != Effect::reads;
  return std::ranges::any_of(op.regions, [](const auto& region) {
    return std::ranges::any_of(region->ops, [](const auto& inner) { return has_side_effects(*inner); });
  });
}

Value* memory_of(Value* view) {
  while (view->op != nullptr && !view->is(Opcode::scratch)) view = view->op->operands[0];
  return view;
}

const Parameter* parameter_of(const Module& module, const Value* memory) {
  const bool is_parameter = memory->op == nullptr && memory->block == module.kernel.body.get();
  return is_parameter ? &module.parameters[argument_index(memory)] : nullptr;
}

bool may_overlap(const Module& module, const Value* a, const Value* b) {
  if (a->op == nullptr && b->op == nullptr) {
    const Parameter *first = parameter_of(module, a), *second = parameter_of(module, b);
    return first == nullptr || second == nullptr || first->overlap_group == second->overlap_group;
  }
  const auto is_placed = [](const Value* memory) {
    return memory->op != nullptr && memory->op->attributes.size() == 2;
  };
  if (!is_placed(a) || !is_placed(b) || a->op->attributes[0] != b->op->attributes[0]) return a == b;
  const auto reaches = [](const Value* low, const Value* high) {
    return low->op->attributes[1] + element_count(low->shape()) * bytes_of(low->dtype()) > high->op->attributes[1];
  };
  return reaches(a, b) && reaches(b, a);
}

std::optional<Opcode> combiner_of(const Op& op) {
  for (const Opcode code : {Opcode::add, Opcode::max, Opcode::min})
    if (op.text == info(code).name) return code;
  return std::nullopt;
}

size_t argument_index(const Value* argument) {
  const auto& arguments = argument->block->arguments;
  return static_cast<size_t>(std::ranges::find(arguments, argument, &std::unique_ptr<Value>::get) - arguments.begin());
}

Window::Window(const Value* window)
    : memory(window->op->operands[0]), inside(window->op->operands[1]), offset(window->op->operands[2]) {
  const size_t rank = window->type.rank();
  const std::span<Value* const> lists = std::span(window->op->operands).subspan(3);
  strides = lists.first(rank);
  begins = lists.subspan(rank, rank);
  ends = lists.last(rank);
}

}  // namespace tegula::ir
