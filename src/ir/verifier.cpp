#include "ir/verifier.hpp"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "ir/type_rules.hpp"
#include "tegula/target.hpp"

namespace tegula::ir {
namespace {

using TypeList = std::vector<Type>;

template <class... Parts>
void insist(bool holds, Location location, fmt::format_string<Parts...> format, Parts&&... parts) {
  if (!holds) fail(ErrorKind::trace, location, format, std::forward<Parts>(parts)...);
}

TypeList types_of(const auto& values) {
  TypeList types;
  for (const auto& value : values) types.push_back(value->type);
  return types;
}

TypeList joined(Type first, TypeList rest) {
  rest.insert(rest.begin(), std::move(first));
  return rest;
}

std::string list_text(const TypeList& types) {
  std::string text;
  for (const Type& type : types) text += (text.empty() ? "" : ", ") + type_text(type);
  return '(' + text + ')';
}

void expect_types(const Op& op, std::string_view role, const auto& values, const TypeList& wanted) {
  const TypeList types = types_of(values);
  if (types != wanted)
    fail(ErrorKind::trace, op.location, "{} needs {} of types {}, got {}", op.info().name, role, list_text(wanted),
         list_text(types));
}

Location location_of(const Block& block) { return block.ops.empty() ? Location() : block.ops.front()->location; }

size_t region_count(Opcode code) {
  if (code == Opcode::loop || code == Opcode::phase || code == Opcode::async || code == Opcode::items) return 1;
  return code == Opcode::loop_while || code == Opcode::branch ? 2 : 0;
}

// Whether the host can evaluate the op from extents and scalar parameters.
bool runs_on_host(const Op& op) {
  if (op.code == Opcode::constant || is_elementwise(op.code)) return op.result()->type.is_scalar();
  return op.code == Opcode::extent || op.code == Opcode::stride || op.code == Opcode::require ||
         op.code == Opcode::phase || op.code == Opcode::yield;
}

bool is_parameter_type(const Type& type) {
  if (type.rank() > max_rank) return false;
  if (type.kind == Type::Kind::window) return type.rank() == 0;
  if (type.is_view()) return std::ranges::all_of(type.shape, [](int64_t extent) { return extent >= dynamic; });
  int64_t count = 1;
  for (const int64_t extent : type.shape)
    if (extent < 1 || extent > max_tile_elements || (count *= extent) > max_tile_elements) return false;
  return type.is_tile();
}

// A function need not know a view's extents, nor that it is writable.
bool can_pass(Type given, const Type& wanted) {
  given.writable &= wanted.writable;
  for (size_t axis = 0; axis < std::min(given.rank(), wanted.rank()); ++axis)
    if (wanted.shape[axis] == dynamic) given.shape[axis] = dynamic;
  return given == wanted;
}

void verify_parameter(const Module& module, size_t index) {
  const Location location = location_of(*module.kernel.body);
  const Type& type = module.kernel.body->argument(index)->type;
  const Parameter& parameter = module.parameters[index];
  insist(type.is_view() || type.is_scalar(), location, "parameter {} must be a view or a scalar, got {}", index, type);
  if (type.is_scalar()) return;
  insist(type.writable == (parameter.access != Access::in), location,
         "parameter {} must be writable if it is an output, and only then, got {}", index, type);
  const auto is_extent = [](const std::optional<Word>& number) {
    return number.value_or(0) >= 0 && number.value_or(0) <= max_extent;
  };
  const auto& fixed = parameter.fixed;
  insist(fixed.empty() || (type.is_view() ? fixed.size() == 2 * type.rank() &&
                                                std::ranges::all_of(std::span(fixed).first(type.rank()), is_extent)
                                          : fixed.size() == 1 && fixed[0] && type.dtype == i64),
         location, "what is fixed of parameter {} must be its extents and its strides, or its value as an i64", index);
  if (parameter.layout == Layout::panels) {
    insist(type.rank() >= 2 && parameter.panel >= 1 && parameter.panel <= max_tile_elements, location,
           "parameter {} is packed, which needs two axes and a panel width from 1 to {}, got {} and {}", index,
           max_tile_elements, type, parameter.panel);
  } else {
    insist(parameter.panel == 0, location, "parameter {} has a panel width, but is not packed", index);
  }
  const auto group = static_cast<size_t>(parameter.overlap_group);
  insist(group <= index && module.kernel.body->argument(group)->type.is_view() &&
             module.parameters[group].overlap_group == parameter.overlap_group,
         location, "parameter {} must name the first view of its overlap group, got {}", index,
         parameter.overlap_group);
}

class Verifier {
 public:
  explicit Verifier(const Module& module) : module_(module), top_(module.kernel.body.get()) {}

  void run() {
    for (const Function& function : module_.functions) {
      const Block& body = *function.body;
      insist(!depths_.contains(function.name), location_of(body), "two functions are named \"{}\"", function.name);
      insist(function.depth >= 0 && function.depth <= max_call_depth, location_of(body),
             "the function {} needs a depth of at most {}, got {}", function.name, max_call_depth, function.depth);
      is_called_ = function.depth > 0;
      in_kernel_ = false;
      const int depth = verify_body(body);
      insist(body.terminator().operands.size() <= 1, body.terminator().location,
             "a function yields one tile or none, got {}", body.terminator().operands.size());
      depths_[function.name] = depth;
      walk(body, [&](const Op& op) {
        if (orders(op)) ordering_.insert(function.name);
      });
    }
    insist(module_.parameters.size() == top_->arguments.size(), location_of(*top_),
           "the kernel has {} parameters, but {} are described", top_->arguments.size(), module_.parameters.size());
    for (size_t index = 0; index < module_.parameters.size(); ++index) verify_parameter(module_, index);
    is_called_ = false;
    in_kernel_ = true;
    verify_body(*top_);
    expect_types(top_->terminator(), "operands", top_->terminator().operands, {});
  }

 private:
  // Returns how deep it nests.
  int verify_body(const Block& body) {
    for (const auto& argument : body.arguments)
      insist(is_parameter_type(argument->type), location_of(body), "{} cannot be a parameter's type", argument->type);
    deepest_ = 0;
    verify_block(body, nullptr, 0);
    return deepest_;
  }

  void reach(int depth, Location location) {
    insist(depth <= max_nesting, location, "regions and calls may be nested at most {} deep", max_nesting);
    deepest_ = std::max(deepest_, depth);
  }

  void verify_block(const Block& block, const Op* parent, int depth) {
    const Location end = !block.ops.empty() ? block.ops.back()->location : parent ? parent->location : Location();
    reach(depth, location_of(block));
    insist(block.parent == parent, end, "a region does not point back to its op");
    insist(!block.ops.empty() && block.terminator().code == Opcode::yield, end, "a region must end in a yield");
    for (const auto& argument : block.arguments) define(*argument, nullptr, block);
    for (const auto& op : block.ops) {
      insist(op->block == &block, op->location, "{} does not point back to its block", op->info().name);
      insist(op->code != Opcode::yield || op == block.ops.back(), op->location, "yield must be last in its region");
      verify_op(*op, depth);
      for (const auto& result : op->results) define(*result, op.get(), block);
    }
    for (const auto& argument : block.arguments) visible_.erase(argument.get());
    for (const auto& op : block.ops)
      for (const auto& result : op->results) visible_.erase(result.get());
  }

  void define(const Value& value, const Op* op, const Block& block) {
    insist(value.op == op && value.block == &block, op != nullptr ? op->location : location_of(block),
           "a value does not point back to its definition");
    visible_.insert(&value);
  }

  void verify_op(const Op& op, int depth) {
    const std::string_view name = op.info().name;
    for (size_t index = 0; index < op.operands.size(); ++index)
      insist(visible_.contains(op.operands[index]), op.location,
             "operand {} of {} is used before its definition, or outside the region that made it", index, name);
    const Type declared = op.results.empty() ? Type() : op.result()->type;
    const Type type = result_type(op, declared);
    insist(op.regions.size() == region_count(op.code), op.location, "{} needs {} regions, got {}", name,
           region_count(op.code), op.regions.size());
    if (op.regions.empty())
      expect_types(op, "results", op.results, type.kind == Type::Kind::none ? TypeList() : TypeList{type});
    verify_place(op);
    if (op.code == Opcode::call) verify_call(op, depth);
    if (!op.regions.empty()) verify_regions(op, depth);
  }

  void verify_place(const Op& op) const {
    const std::string_view name = op.info().name;
    if (op.block == top_) {
      insist(runs_on_host(op), op.location,
             "{} must be inside a phase: a kernel's top level only computes scalars from extents and scalar parameters",
             name);
    } else {
      insist(op.code != Opcode::phase && op.code != Opcode::require, op.location,
             "{} may stand only at a kernel's top level", name);
    }
    bool in_gang = false, in_items = false;
    for (const Block* block = op.block; block->parent != nullptr; block = block->outer()) {
      in_gang = block->parent->code == Opcode::phase && !block->parent->attributes.empty();
      in_items = in_items || block->parent->code == Opcode::items;
      insist(block->parent->code != Opcode::async || !(orders(op) || op.code == Opcode::items), op.location,
             "the body of an async only computes, so it cannot hold this {}", name);
    }
    insist(op.code != Opcode::barrier || in_gang || in_items, op.location,
           "a barrier must stand in the tasks of a tg::Gang, and not in a function that they call");
    if (in_items) verify_in_items(op);
    else insist(op.code != Opcode::meet && op.code != Opcode::across, op.location, "{} must stand in items", name);
    insist(op.code != Opcode::items || (in_kernel_ && !in_items), op.location,
           "items cannot stand in items or a function");
    if (is_called_) return verify_in_called_function(op);
    insist(op.code != Opcode::depth, op.location, "depth must stand in a function that is not inlined");
    if (op.info().family == Family::lowered && !in_kernel_)
      insist(memory_of(op.operands[0])->op != nullptr, op.location,
             "{} needs a kernel's parameter or a scratch, got a function's parameter", name);
  }

  void verify_in_items(const Op& op) const {
    insist(op.code != Opcode::barrier, op.location, "work-items meet at a barrier of Scope::group or Scope::subgroup");
    insist(op.code != Opcode::async, op.location, "work-items cannot start an async");
    insist(op.code != Opcode::call || !orders(op), op.location,
           "work-items cannot call the function {}, which copies or waits: use a plain C++ function", op.text);
    insist(op.code != Opcode::scratch || op.attributes.size() == 1, op.location,
           "a Scratch of work-items takes no Address");
  }

  void verify_in_called_function(const Op& op) const {
    insist(!orders(op), op.location, "a function that is not inlined only computes, so it cannot hold this {}",
           op.info().name);
    insist(op.code != Opcode::scratch || op.attributes[0] == static_cast<int64_t>(Space::core), op.location,
           "a Scratch of a function that is not inlined must be in Space::core");
  }

  // Whether the op, or one that it inlines, starts or awaits anything.
  bool orders(const Op& op) const {
    return op.code == Opcode::call ? ordering_.contains(op.text)
                                   : op.info().family == Family::order || op.code == Opcode::async;
  }

  void verify_call(const Op& op, int depth) {
    const Function* callee = module_.function_named(op.text);
    const bool is_called = callee != nullptr && callee->depth > 0 && !callee->body->ops.empty();
    insist(is_called || depths_.contains(op.text), op.location, "call needs an earlier function named \"{}\"", op.text);
    if (!is_called) reach(depth + 1 + depths_.at(op.text), op.location);
    const Block& body = *callee->body;
    const TypeList given = types_of(op.operands);
    const TypeList wanted = types_of(body.arguments);
    if (!std::ranges::equal(given, wanted, can_pass)) expect_types(op, "operands", op.operands, wanted);
    expect_types(op, "results", op.results, types_of(body.terminator().operands));
  }

  void verify_regions(const Op& op, int depth) {
    const auto region = [&](size_t index, const TypeList& arguments, const TypeList& yielded) {
      const Block& block = op.region(index);
      expect_types(op, "region arguments", block.arguments, arguments);
      verify_block(block, &op, depth + 1);
      expect_types(block.terminator(), "operands", block.terminator().operands, yielded);
    };
    const TypeList results = types_of(op.results);
    if (op.code == Opcode::phase) {
      expect_types(op, "results", op.results, {});
      region(0, types_of(op.operands), {});
    } else if (op.code == Opcode::items) {
      expect_types(op, "results", op.results, {});
      region(0, TypeList(op.attributes.size() + 1, Type::tile(i64)), {});
    } else if (op.code == Opcode::async) {
      region(0, {}, results);
      insist(!results.empty() && results[0] == Type::tile(i64) &&
                 uniform_constant(op.region().terminator().operands[0]) == 0,
             op.location, "async must first yield the i64 constant 0, which stands for its token");
    } else if (op.code == Opcode::branch) {
      region(0, {}, results);
      region(1, {}, results);
    } else if (op.code == Opcode::loop) {
      expect_types(op, "results", op.results, types_of(std::span(op.operands).subspan(3)));
      region(0, joined(Type::tile(i64), results), results);
    } else {
      expect_types(op, "results", op.results, types_of(op.operands));
      region(0, results, joined(Type::tile(boolean), results));
      region(1, results, results);
    }
  }

  const Module& module_;
  const Block* top_;
  std::unordered_set<const Value*> visible_;
  std::unordered_map<std::string, int> depths_;  // of the functions verified so far
  std::unordered_set<std::string> ordering_;     // those of them that start or await anything
  int deepest_ = 0;
  bool in_kernel_ = false;
  bool is_called_ = false;
};

}  // namespace

void verify(const Module& module) { Verifier(module).run(); }

}  // namespace tegula::ir
