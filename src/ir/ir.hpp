#pragma once

// The tile IR: typed SSA with structured regions. ops.def lists the ops.

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/dtype.hpp"
#include "base/error.hpp"
#include "base/shape.hpp"
#include "ir/ops.hpp"

namespace tegula::ir {

// A view's extent that is known only at run time.
inline constexpr int64_t dynamic = -1;
// Limits a tile or a scratch, so that a slip in a shape is an error and not a huge allocation.
inline constexpr int64_t max_tile_elements = int64_t{1} << 24;
// Limits a slice's steps and a split's inner extent, which keeps index arithmetic far from overflow.
inline constexpr int64_t max_step = int64_t{1} << 31;
inline constexpr int64_t max_gang_cores = 64;  // in a cluster
inline constexpr int64_t max_group_items = 1024;
inline constexpr int64_t max_call_depth = 1000;
// No buffer is longer than this along any axis.
inline constexpr int64_t max_extent = int64_t{1} << 56;

struct Type {
  enum class Kind : std::uint8_t { none, tile, view, window };

  Kind kind = Kind::none;
  DType dtype = i64;
  Shape shape;
  bool writable = false;  // of a view or window

  static Type tile(DType dtype, Shape shape = {}) { return {Kind::tile, dtype, std::move(shape)}; }
  static Type view(DType dtype, Shape shape, bool writable) { return {Kind::view, dtype, std::move(shape), writable}; }

  bool is_tile() const { return kind == Kind::tile; }
  bool is_view() const { return kind == Kind::view; }
  bool is_scalar() const { return is_tile() && shape.empty(); }
  size_t rank() const { return shape.size(); }
  bool operator==(const Type&) const = default;
};

// "f32", "f32[64, 32]", "view<f32[?, 8]>", "mut view<f32[?]>", "window<f32[8]>"
std::string type_text(const Type& type);

struct Op;
struct Block;

struct Value {
  Type type;
  Op* op = nullptr;        // whose result it is; null for a block's argument
  Block* block = nullptr;  // where it is defined
  std::string name;        // from the user; may be empty and need not be unique

  DType dtype() const { return type.dtype; }
  const Shape& shape() const { return type.shape; }
  bool is(Opcode code) const;
};

using Values = std::vector<Value*>;

struct Block {
  Op* parent = nullptr;  // null for a function's body
  std::vector<std::unique_ptr<Value>> arguments;
  std::vector<std::unique_ptr<Op>> ops;

  Value* add_argument(Type type, std::string name = {});
  Value* argument(size_t index) const { return arguments[index].get(); }
  Op& terminator() const { return *ops.back(); }
  // The block that holds this one's op, or null.
  Block* outer() const;
  // Whether `other` is this block or nested in it.
  bool encloses(const Block* other) const;
};

struct Op {
  Opcode code{};
  Values operands;
  std::vector<int64_t> attributes;
  std::string text;
  std::vector<std::unique_ptr<Value>> results;
  std::vector<std::unique_ptr<Block>> regions;
  Block* block = nullptr;
  Location location;

  const OpInfo& info() const { return ir::info(code); }
  Value* result(size_t index = 0) const { return results[index].get(); }
  Block& region(size_t index = 0) const { return *regions[index]; }
  Value* add_result(Type type);
  Block& add_region();
};

inline bool Value::is(Opcode code) const { return op != nullptr && op->code == code; }

struct Function {
  std::string name;
  std::unique_ptr<Block> body = std::make_unique<Block>();  // its arguments are the parameters; ends in a yield
  int64_t depth = 0;  // how many calls may be in progress, which its body checks; 0 if it is to be inlined
};

enum class Access : std::uint8_t { in, out, in_out };

enum class Layout : std::uint8_t {
  strided,  // any strides
  rows,     // the last axis has stride 1
  columns,  // the one before it has
  dense,    // row-major
  // From tg::pack: [..., K, N] is stored row-major as [..., ceil(N / panel), K, panel], padded with zeros. Where
  // g = rows_in_word is more than 1, as [..., ceil(N / panel), ceil(K / g), panel, g].
  panels,
};

// What a kernel is specialised on, for one parameter, beyond its type.
struct Parameter {
  Access access = Access::in;
  Layout layout = Layout::strided;
  int64_t panel = 0;
  bool aligned = false;     // the first element lies on a 16-byte boundary
  int overlap_group = 0;    // the group's first parameter; written memory is shared only within a group
  bool is_twin = false;     // it is the very same view as that first one
  bool is_settled = false;  // no launch of the same list writes it, as with a model's weights
  // Nothing, or what is the same in every launch: a scalar's value, or a view's extents and then its strides. Unlike a
  // pin, it is the caller's promise, and changes nothing that the kernel traces.
  std::vector<std::optional<Word>> fixed = {};

  std::optional<Word> fixed_stride(size_t axis) const {
    return fixed.empty() ? std::nullopt : fixed[fixed.size() / 2 + axis];
  }
  bool operator==(const Parameter&) const = default;
};

// One specialisation of a kernel. The kernel's body holds only phases, `require`s, and scalar ops that the host can
// evaluate from extents and scalar parameters. A pinned extent is a fixed extent in its parameter's type.
struct Module {
  Function kernel;
  std::vector<Parameter> parameters;
  std::vector<Function> functions;  // one that is to be inlined is called only by later ones
  bool vectorises = true;
  bool is_strict = false;  // a loop's floating-point sums and products keep their order
  bool is_rough = false;
  bool contracts = true;  // a product and the sum that uses it may become an fma
  bool allows_tf32 = false;

  const Function* function_named(std::string_view name) const;
};

// Visits an op before those in its regions.
void walk(const Block& block, const std::function<void(Op&)>& visit);
Values results_of(const Op& op);
// The value of all elements, if `value` is a constant that has just one.
std::optional<Word> uniform_constant(const Value* value);
// Whether the op, or any op inside it, does more than compute its results.
bool has_side_effects(const Op& op);
// The parameter or scratch that a view or window was cut from.
Value* memory_of(Value* view);
// What is known of a memory that is one of the kernel's own parameters, or else null.
const Parameter* parameter_of(const Module& module, const Value* memory);
// Whether two parameters or scratches of one function may share bytes, if one of them is written.
bool may_overlap(const Module& module, const Value* a, const Value* b);
size_t argument_index(const Value* argument);
// The element-wise op that an atomic or an `across` names.
std::optional<Opcode> combiner_of(const Op& op);

// What the host does with a `print`. The last three throw, and a `check` that fails then ends the task.
enum class Purpose : std::uint8_t { line, dump, abort, exit, check };
inline Purpose purpose_of(const Op& print) {
  return print.attributes.size() > 1 ? static_cast<Purpose>(print.attributes[1]) : Purpose::line;
}

inline constexpr std::string_view private_label = "private";

// The operands of a `window` op, by name.
struct Window {
  explicit Window(const Value* window);

  Value* memory;
  Value* inside;
  Value* offset;
  std::span<Value* const> strides, begins, ends;
};

}  // namespace tegula::ir

template <>
struct fmt::formatter<tegula::ir::Type> : fmt::formatter<fmt::string_view> {
  auto format(const tegula::ir::Type& type, fmt::format_context& context) const {
    return fmt::formatter<fmt::string_view>::format(tegula::ir::type_text(type), context);
  }
};
