#include "ir/type_rules.hpp"

#include <algorithm>
#include <numeric>

#include "base/block_scaling.hpp"
#include "tegula/control.hpp"
#include "tegula/counters.hpp"

namespace tegula::ir {
namespace {

// The rules that ops.def names. Their messages are also the kernel language's, so they speak of what a user wrote.
class Rules {
 public:
  Rules(const Op& op, const Type& declared) : op_(op), declared_(declared) {}

  Type apply() const {
    const OpInfo& row = op_.info();
    if (row.operands != OpInfo::any && std::ssize(op_.operands) != row.operands)
      refuse("needs {} operands, got {}", row.operands, op_.operands.size());
    const DType dtype = op_.operands.empty() ? declared_.dtype : operand(0).dtype;
    constexpr std::string_view wanted[] = {"",        "numbers", "a floating type", "integers", "integers or booleans",
                                           "booleans"};
    if (!allows(row.types, dtype)) refuse("needs {}, got {}", wanted[static_cast<size_t>(row.types)], dtype);
    switch (op_.code) {
#define TEGULA_OP(name, family, operands, types, effect, rule) \
  case Opcode::name: return rule();
#include "ir/ops.def"  // NOLINT(bugprone-branch-clone)
    }
    return {};
  }

 private:
  template <class... Parts>
  [[noreturn]] void refuse(fmt::format_string<Parts...> format, Parts&&... parts) const {
    fail(ErrorKind::trace, op_.location, "{} {}", op_.info().name,
         fmt::vformat(format, fmt::make_format_args(parts...)));
  }

  // ---- Operands and attributes

  const Type& operand(size_t index) const {
    if (index >= op_.operands.size()) refuse("needs more than {} operands", op_.operands.size());
    return op_.operands[index]->type;
  }
  const Type& of_kind(size_t index, Type::Kind kind, std::string_view name) const {
    if (operand(index).kind != kind) refuse("needs a {} as operand {}, got {}", name, index, operand(index));
    return operand(index);
  }
  const Type& tile(size_t index) const { return of_kind(index, Type::Kind::tile, "tile"); }
  const Type& view() const { return of_kind(0, Type::Kind::view, "view"); }
  const Type& window() const { return of_kind(0, Type::Kind::window, "window"); }
  const Type& memory() const {
    const Value* value = op_.operands.empty() ? nullptr : op_.operands[0];
    if (value != nullptr && value->op != nullptr && !value->is(Opcode::scratch))
      refuse("needs a parameter or a scratch");
    return operand(0).kind == Type::Kind::window ? operand(0) : view();
  }
  const Type& writable(const Type& target) const {
    if (!target.writable) refuse("cannot write {}: a tg::In, or a broadcast view, is read-only", target);
    return target;
  }
  void expect(size_t index, const Type& type, std::string_view role) const {
    if (operand(index) != type) refuse("needs {} of type {}, got {}", role, type, operand(index));
  }
  void indices(size_t first, size_t count, const Shape& shape = {}) const {
    for (size_t index = first; index < first + count; ++index) expect(index, Type::tile(i64, shape), "an index");
  }
  // The view, once `per_axis` operands for each of its axes and `others` more are seen to follow it.
  const Type& indexed_view(size_t per_axis, size_t others) const {
    if (op_.operands.size() != 1 + per_axis * view().rank() + others)
      refuse("needs {} indices for {}, got {}", per_axis * view().rank(), view(),
             std::ssize(op_.operands) - 1 - static_cast<int64_t>(others));
    return view();
  }
  size_t last() const { return op_.operands.size() - 1; }

  const Shape& attributes(size_t count) const {
    if (op_.attributes.size() != count) refuse("needs {} attributes, got {}", count, shape_text(op_.attributes));
    return op_.attributes;
  }
  size_t axis(size_t rank, size_t count = 1) const {
    const int64_t value = attributes(count)[0];
    if (value < 0 || value >= static_cast<int64_t>(rank)) refuse("needs an axis below {}, got {}", rank, value);
    return static_cast<size_t>(value);
  }
  Type permuted(Type type) const {
    Shape axes(type.rank());
    std::iota(axes.begin(), axes.end(), 0);
    if (!std::ranges::is_permutation(op_.attributes, axes))
      refuse("needs each axis of {} once, got {}", type, shape_text(op_.attributes));
    for (size_t index = 0; index < axes.size(); ++index) axes[index] = type.shape[op_.attributes[index]];
    type.shape = axes;
    return type;
  }

  // ---- Results

  Type ranked(Type type) const {
    if (type.rank() > max_rank) refuse("would give {} axes; the limit is {}", type.rank(), max_rank);
    return type;
  }
  Type sized(Type type) const {
    int64_t count = 1;
    for (const int64_t extent : type.shape) {
      if (extent < 1) refuse("needs extents of at least 1, got {}", shape_text(type.shape));
      if (extent > max_tile_elements || (count *= extent) > max_tile_elements)
        refuse("would give the shape {}; the limit is {} elements", shape_text(type.shape), max_tile_elements);
    }
    return ranked(std::move(type));
  }
  Type declared(DType dtype) const { return sized(Type::tile(dtype, declared_.shape)); }

  Type constant_type() const {
    Type type = declared(declared_.dtype);
    if (op_.attributes.size() != 1 && std::ssize(op_.attributes) != element_count(type.shape))
      refuse("needs {} values for the shape {}, got {}", element_count(type.shape), shape_text(type.shape),
             op_.attributes.size());
    return type;
  }
  Type iota_type() const {
    axis(declared_.rank());
    return declared(declared_.dtype);
  }

  Type same_from(size_t first) const {
    attributes(0);
    for (size_t index = first + 1; index < op_.operands.size(); ++index)
      if (tile(index) != tile(first)) refuse("needs operands of one type, got {} and {}", tile(first), tile(index));
    return tile(first);
  }
  Type same_type() const { return same_from(0); }
  Type compare_type() const { return Type::tile(boolean, same_type().shape); }
  Type select_type() const {
    expect(0, Type::tile(boolean, tile(1).shape), "a mask");
    return same_from(1);
  }
  Type cast_type() const { return Type::tile(declared_.dtype, same_type().shape); }
  Type bitcast_type() const {
    if (declared_.dtype == boolean || size_of(declared_.dtype) != size_of(tile(0).dtype))
      refuse("needs numbers of one size, got {} and {}", tile(0).dtype, declared_.dtype);
    return cast_type();
  }

  Type broadcast_type() const {
    if (broadcast_shapes(tile(0).shape, declared_.shape) != declared_.shape)
      refuse("cannot stretch {} to {}", shape_text(tile(0).shape), shape_text(declared_.shape));
    return declared(tile(0).dtype);
  }
  Type reshape_type() const {
    Type type = declared(tile(0).dtype);
    if (element_count(type.shape) != element_count(tile(0).shape))
      refuse("needs equal element counts, got {} and {}", shape_text(tile(0).shape), shape_text(type.shape));
    return type;
  }
  Type transpose_type() const { return permuted(tile(0)); }
  Type extract_type() const {
    Type type = declared(tile(0).dtype);
    const size_t rank = tile(0).rank();
    const std::span<const int64_t> starts = std::span(attributes(2 * rank)).first(rank);
    const std::span<const int64_t> steps = std::span(op_.attributes).last(rank);
    bool inside = type.rank() == rank;
    for (size_t index = 0; inside && index < rank; ++index) {
      const __int128 end = starts[index] + __int128{steps[index]} * (type.shape[index] - 1);
      inside =
          std::min<__int128>(starts[index], end) >= 0 && std::max<__int128>(starts[index], end) < tile(0).shape[index];
    }
    if (!inside)
      refuse("needs a slice inside the tile {}, got {} at {} with steps {}", shape_text(tile(0).shape),
             shape_text(type.shape), shape_text(starts), shape_text(steps));
    return type;
  }
  Type unpack_type() const {
    Type type = declared(tile(0).dtype);
    const Shape& words = tile(0).shape;
    const int64_t group = rows_in_word(type.dtype);
    if (words.size() != 3 || type.rank() != 2 || words[0] != ceil_div(type.shape[0], group) || words[2] % group != 0 ||
        words[1] * words[2] != type.shape[1] * group)
      refuse("cannot make {} of the words {}", shape_text(type.shape), shape_text(words));
    return type;
  }
  Type concat_type() const {
    Type type = tile(0);
    const size_t along = axis(type.rank());
    for (size_t index = 1; index < op_.operands.size(); ++index) {
      Type other = tile(index);
      if (other.rank() == type.rank()) other.shape[along] = type.shape[along];
      if (other != type)
        refuse("needs tiles that differ only along axis {}, got {} and {}", along, tile(0), tile(index));
      type.shape[along] += tile(index).shape[along];
    }
    return sized(type);
  }

  Type reduce_type() const {
    Type type = tile(0);
    type.shape.erase(type.shape.begin() + static_cast<int64_t>(axis(type.rank())));
    if (op_.code == Opcode::argmax) type.dtype = i64;
    return type;
  }
  Type scan_type() const {
    axis(tile(0).rank());
    return tile(0);
  }
  Type mma_type() const {
    const Type &a = tile(0), &b = tile(1), &acc = tile(2);
    if (a.rank() < 1 || b.rank() != 2)
      refuse("needs operands shaped [..., K] and [K, N], got {} and {}", shape_text(a.shape), shape_text(b.shape));
    if (a.shape.back() != b.shape[0])
      refuse("needs equal inner extents, got {} and {}", shape_text(a.shape), shape_text(b.shape));
    Shape shape = a.shape;
    shape.back() = b.shape[1];
    if (acc.shape != shape) refuse("needs an accumulator shaped {}, got {}", shape_text(shape), shape_text(acc.shape));
    const bool alike = a.dtype == b.dtype && (acc.dtype == a.dtype || (is_half(a.dtype) && acc.dtype == f32));
    if (!alike && !(is_byte(a.dtype) && is_byte(b.dtype) && acc.dtype == i32))
      refuse("needs f16 or bf16 into f32, u8 or i8 into i32, or one type throughout, got {} and {} into {}", a.dtype,
             b.dtype, acc.dtype);
    return acc;
  }

  Type scaled_mma_type() const {
    const int64_t bits = attributes(1)[0];
    const Type &a = tile(0), &scales = tile(3), &zeros = tile(4);
    if ((a.dtype != i8 && a.dtype != f32 && !is_half(a.dtype)) || a.rank() != 2 || !is_float(scales.dtype) ||
        scales.rank() != 2)
      refuse("needs a matrix of i8, f32 or 16-bit floats, and one of floating scales, got {} and {}", a, scales);
    const int64_t rows = a.shape[0], depth = a.shape[1], blocks = scales.shape[0], columns = scales.shape[1];
    if (const std::string why = block_scaling_fault(bits, depth, blocks); !why.empty()) refuse("needs {}", why);
    expect(1, Type::tile(f32, tile(1).is_scalar() ? Shape() : Shape{rows, blocks}), "the rows' scales");
    expect(2, Type::tile(u32, {depth * bits / 32, columns}), "words");
    if (!is_float(zeros.dtype) || (!zeros.is_scalar() && zeros.shape != scales.shape))
      refuse("needs floating zero points, as a scalar or shaped {}, got {}", shape_text(scales.shape), zeros);
    expect(5, Type::tile(f32, {rows, columns}), "an accumulator");
    return tile(5);
  }

  Type scratch_type() const {
    const int64_t space = attributes(op_.attributes.size() == 2 ? 2 : 1)[0];
    if (op_.attributes.size() == 2 && (op_.attributes[1] < 0 || op_.attributes[1] > max_extent))
      refuse("needs an address from 0 to {}, got {}", max_extent, op_.attributes[1]);
    if (space < static_cast<int64_t>(Space::cluster) || space > static_cast<int64_t>(Space::spill))
      refuse("needs the core, weight, cluster or spill space: global and chip memory come from a Buffer");
    if (op_.operands.empty()) return sized(Type::view(declared_.dtype, declared_.shape, true));
    indices(0, op_.operands.size());
    return ranked(Type::view(declared_.dtype, Shape(op_.operands.size(), dynamic), true));
  }
  Type axis_query_type() const {
    axis((op_.code == Opcode::stride ? memory() : view()).rank());
    return Type::tile(i64);
  }
  Type slice_type() const {
    Type type = indexed_view(2, 0);
    indices(1, 2 * type.rank());
    for (const int64_t step : attributes(type.rank()))
      if (step == 0 || step < -max_step || step > max_step)
        refuse("needs steps that are not 0 and at most {} in size, got {}", max_step, shape_text(op_.attributes));
    std::ranges::fill(type.shape, dynamic);
    return type;
  }
  Type index_type() const {
    Type type = view();
    if (type.rank() == 0) refuse("needs a view with an axis to drop, got {}", type);
    indices(1, 1);
    type.shape.erase(type.shape.begin());
    return type;
  }
  Type permute_type() const { return permuted(view()); }
  Type split_type() const {
    Type type = view();
    const auto outer = type.shape.begin() + static_cast<int64_t>(axis(type.rank(), 2));
    const int64_t inner = op_.attributes[1];
    if (inner < 1 || inner > max_step) refuse("needs an inner extent from 1 to {}, got {}", max_step, inner);
    if (*outer != dynamic) *outer = ceil_div(*outer, inner);
    type.shape.insert(outer + 1, inner);
    return ranked(type);
  }
  Type repeat_type() const {
    Shape shape = view().shape;
    indices(1, 1);
    shape.insert(shape.begin() + static_cast<int64_t>(axis(shape.size() + 1)), dynamic);
    return ranked(Type::view(view().dtype, shape, false));
  }

  // A tile of this shape, placed in the view by the scalars that follow it.
  Type placed(const Shape& shape, size_t others) const {
    const Type& source = indexed_view(1, others);
    indices(1, source.rank());
    if (shape.size() > source.rank())
      refuse("needs a tile with no more axes than {}, got {}", source, shape_text(shape));
    return sized(Type::tile(source.dtype, shape));
  }
  void pad() const { expect(last(), Type::tile(operand(0).dtype), "a pad"); }
  Type stored(const Type& target, const Shape& shape) const {
    if (tile(last()).dtype != writable(target).dtype)
      refuse("needs values of the view's type {}, got {}: use tg::cast", target.dtype, tile(last()).dtype);
    expect(last(), Type::tile(target.dtype, shape), "values");
    return tile(last());
  }
  Type load_type() const {
    Type type = placed(declared_.shape, 1);
    pad();
    return type;
  }
  Type store_type() const {
    const Type& target = view();
    stored(target, placed(tile(last()).shape, 1).shape);
    return {};
  }
  Type valid_type() const { return Type::tile(boolean, placed(declared_.shape, 0).shape); }
  Type prefetch_type() const {
    placed(op_.attributes, 0);
    return {};
  }
  Type gather_type() const {
    const Type& source = indexed_view(1, 1);
    indices(1, source.rank(), tile(1).shape);
    pad();
    return Type::tile(source.dtype, tile(1).shape);
  }
  void combines() const {
    if (!combiner_of(op_)) refuse(R"(needs the text "add", "max" or "min", got "{}")", op_.text);
  }
  Type scattered() const {
    const Type& target = indexed_view(1, 1);
    indices(1, target.rank(), tile(1).shape);
    return stored(target, tile(1).shape);
  }
  Type scatter_type() const {
    scattered();
    return {};
  }
  Type atomic_type() const {
    combines();
    return scattered();
  }

  Type copy_type() const {
    const Type &to = writable(view()), &from = of_kind(1, Type::Kind::view, "view");
    if (to.dtype != from.dtype || to.rank() != from.rank())
      refuse("needs views of one element type and rank, got {} and {}", to, from);
    expect(2, Type::tile(to.dtype), "a pad");
    indices(3, op_.operands.size() - 3);
    return Type::tile(i64);
  }
  Type wait_type() const {
    indices(0, op_.operands.size());
    return {};
  }
  template <class Enum>
  void choice(int64_t value, Enum greatest) const {
    if (value < 0 || value > static_cast<int64_t>(greatest))
      refuse("needs an attribute from 0 to {}, got {}", static_cast<int>(greatest), value);
  }
  Type barrier_type() const {
    choice(attributes(op_.attributes.size() == 2 ? 2 : 1)[0], Scope::gang);
    return {};
  }
  Type across_type() const {
    combines();
    if (!tile(0).is_scalar() || (tile(0).dtype == boolean && op_.text == "add"))
      refuse("a sub-group needs a scalar, and for a sum a number, got {}", tile(0));
    return tile(0);
  }
  Type counter_type() const {
    choice(attributes(2)[0], Counter::cache_misses);
    choice(op_.attributes[1], Space::spill);
    return Type::tile(i64);
  }

  Type window_type() const {
    const Type& source = memory();
    if (op_.operands.size() != 3 + 3 * declared_.rank())
      refuse("needs {} operands, got {}", 3 + 3 * declared_.rank(), op_.operands.size());
    expect(1, Type::tile(boolean), "a condition");
    indices(2, 1 + 3 * declared_.rank());
    return sized({Type::Kind::window, source.dtype, declared_.shape, source.writable});
  }
  Type read_type() const {
    pad();
    return Type::tile(window().dtype, window().shape);
  }
  Type write_type() const {
    stored(window(), window().shape);
    return {};
  }
  Type touch_type() const {
    window();
    return {};
  }
  Type fetch_type() const {
    writable(view());
    const size_t rank = op_.attributes.size() / 5;
    if (rank < of_kind(1, Type::Kind::view, "view").rank() || op_.operands.size() != 2 + rank ||
        op_.attributes.size() != 1 + 5 * rank)
      refuse("needs a coordinate and five numbers for each axis");
    indices(2, rank);
    return {};
  }
  Type addressed() const {
    indices(1, 1, tile(1).shape);
    expect(2, Type::tile(boolean, tile(1).shape), "a mask");
    return Type::tile(memory().dtype, tile(1).shape);
  }
  Type read_at_type() const {
    pad();
    return addressed();
  }
  Type write_at_type() const {
    stored(memory(), addressed().shape);
    return {};
  }
  Type atomic_at_type() const {
    combines();
    return stored(memory(), addressed().shape);
  }

  Type all_tiles() const {
    for (size_t index = 0; index < op_.operands.size(); ++index) tile(index);
    return {};
  }
  Type control_type() const {
    const bool is_gang = op_.code == Opcode::phase && !op_.attributes.empty();
    const Shape& given = attributes(is_gang ? 2 : op_.code == Opcode::loop ? 1 : 0);
    if (is_gang && ((given[0] != 1 && given[0] != 2 && given[0] != 4) || given[1] < 1 || given[1] > max_gang_cores))
      refuse("needs a gang of 1, 2 or 4 clusters of 1 to {} cores, got {} of {}", max_gang_cores, given[0], given[1]);
    if (op_.code == Opcode::loop) indices(0, 3);
    if (op_.code == Opcode::phase || op_.code == Opcode::async) indices(0, op_.operands.size());
    if (op_.code == Opcode::branch) expect(0, Type::tile(boolean), "a condition");
    return all_tiles();
  }
  Type items_type() const {
    indices(0, 1);
    const Shape& given = op_.attributes;
    const auto is_modest = [](int64_t extent) { return extent >= 1 && extent <= max_group_items; };
    if (given.size() < 2 || given.size() > 4 || !is_modest(given[0]))
      refuse("needs a sub-group size and 1 to 3 extents");
    const auto group = std::span(given).subspan(1);
    if (!std::ranges::all_of(group, is_modest) || !is_modest(element_count(group)))
      refuse("needs a work-group of 1 to {} items, got {}", max_group_items, shape_text(group));
    return {};
  }
  Type depth_type() const { return Type::tile(i64); }
  Type meet_type() const {
    const auto scope = static_cast<Scope>(attributes(2)[1]);
    if (scope != Scope::group && scope != Scope::subgroup) refuse("needs the scope of a group or a sub-group");
    return {};
  }
  Type call_type() const { return declared_.kind == Type::Kind::none ? Type{} : declared(declared_.dtype); }
  Type report_type() const {
    attributes(1);
    return all_tiles();
  }
  Type print_type() const {
    if (op_.attributes.size() < 2) return report_type();
    if (op_.attributes[1] < 0 || op_.attributes[1] > static_cast<int64_t>(Purpose::check))
      refuse("has no purpose {}", op_.attributes[1]);
    const Purpose purpose = purpose_of(op_);
    if ((purpose == Purpose::dump || purpose == Purpose::exit) && op_.operands.size() != 1)
      refuse("needs one value, got {}", op_.operands.size());
    const bool dumps_view = purpose == Purpose::dump && operand(0).is_view();
    attributes(dumps_view ? 2 + view().rank() : 2);
    return dumps_view ? Type() : all_tiles();
  }
  Type statement_type() const {
    attributes(4);
    if (std::ranges::count(op_.text, '\n') != std::ssize(op_.operands)) refuse("needs a name for each operand");
    return {};
  }
  Type require_type() const {
    expect(0, Type::tile(boolean), "a condition");
    return report_type();
  }

  const Op& op_;
  const Type& declared_;
};

}  // namespace

Type result_type(const Op& op, const Type& declared) { return Rules(op, declared).apply(); }

}  // namespace tegula::ir
