#pragma once

// Where each value of a phase is, and the loops in which each thread computes its elements of a tile.

#include <map>
#include <unordered_map>

#include "backends/gpu/codegen/memories.hpp"
#include "backends/gpu/codegen/uses.hpp"
#include "backends/gpu/ir/layout.hpp"
#include "passes/facts.hpp"

namespace tegula::gpu {

// A tile in memory, where any thread can read any element.
struct Staged {
  Area area;
  Shape strides;

  Text at(const Point& point) const { return fmt::format("{}[{}]", area.pointer, point.offset(strides)); }
};

class Tiles {
 public:
  using Visit = std::function<void(const Point&)>;

  Tiles(Source& text, Memories& own, const Team& threads, const Uses& analysis, int64_t longest_run)
      : out(text), memories(own), team(threads), uses(analysis), run_(longest_run) {}

  Source& out;
  Memories& memories;
  const Team& team;
  const Uses& uses;
  std::unordered_map<const ir::Value*, Area> areas;  // of parameters and scratches
  std::unordered_map<const ir::Value*, Area> kept_operands;
  std::vector<Ring> rings;
  std::unordered_map<const ir::Value*, size_t> ring_of;  // by its scratch
  passes::FactFinder facts;

  // ---- Values

  void set(const ir::Value* value, Text single) { singles_[value] = std::move(single); }
  void set(const ir::Value* value, const Registers& registers);
  const Text& single(const ir::Value* value) const { return singles_.at(value); }
  // Of an i64.
  bool fits_in_i32(const ir::Value* value);
  // Null for a lazy tile.
  const Registers* find(const ir::Value* value) const;
  // May write code ahead of the loop that it is called in.
  Text element(const ir::Value* value, const Point& point);
  // Perhaps the value's own, so they are only to be read.
  Registers in_layout(const ir::Value* value, const Layout& layout);
  Registers copy_of(const ir::Value* value, const Layout& layout);
  Registers declare(DType type, const Layout& layout, std::string_view hint);
  // Lasts until the op ends.
  Staged stage(const ir::Value* value);
  Staged make_room(DType type, const Shape& shape);
  // The tile has the value's type and shape.
  Registers load(const Staged& staged, const ir::Value* value, const Layout& layout);
  void store(const ir::Value* value, const Area& area, const std::function<Text(const Point&)>& place);

  // ---- Layouts

  // The one that spares the value any exchange between threads, if it has one.
  std::optional<Layout> own_layout(const ir::Value* value);
  Layout layout_of(const ir::Value* value);
  Layout blocked(const Shape& shape, size_t fast_axis, int64_t across = warp_size) const;

  // ---- Loops

  // What becomes of a thread's places past the tile's edge. Arithmetic alone does no harm there, and the compiler needs
  // far fewer registers for values that are set on every path.
  enum class Overhang : std::uint8_t { skipped, harmless };
  // Visits each of the thread's elements; or the first of each run of them.
  void each(const Layout& layout, const Shape& shape, const Visit& visit, int64_t run = 1,
            Overhang overhang = Overhang::skipped);
  // Where the thread's first element lies.
  Texts first_index(const Layout& layout, size_t rank) const;
  // Visits all the elements, in row-major order. `visit` computes no tile.
  void each_in_order(const Shape& shape, const Visit& visit, Point point = {});
  // The point that lies `step` along the run that starts at this one.
  static Point along(Point point, const Text& step);
  // True in just one of the threads that hold the same elements.
  static Text owns(const Layout& layout);
  Text is_first_thread() const { return team.threads > 1 ? "thread == 0" : ""; }
  // Writes code ahead of the loop that is being written, if there is one.
  void ahead(const std::function<void()>& body);
  // Notes a read by the loop that is being written, or by the code that `reading` builds.
  void reads(const Area& area) { accesses_->push_back({area, false}); }
  void reading(const std::function<void()>& body);

  // What is computed in a region is forgotten after it.
  void in_region(const std::function<void()>& body);
  void end_op();

 private:
  using Computed = std::map<std::pair<const ir::Value*, Texts>, Text>;

  Text compute_exp(const ir::Value* exponent, const Point& point);
  Text compute(const ir::Op& op, const Point& point);
  // Whether it is an op on i64 that gives the same in i32, which a GPU has instructions for.
  bool suits_i32(const ir::Op& op);
  // Whether its elements take arithmetic, wherever they are asked for.
  bool is_computed(const ir::Value* value) const;
  Text rearranged(const ir::Op& op, const Point& point);
  std::optional<Layout> carried_layout(const ir::Op& op, size_t index);

  int64_t run_;
  std::unordered_map<const ir::Value*, Text> singles_, tables_;
  std::unordered_map<const ir::Value*, Registers> pinned_;
  std::map<std::pair<const ir::Value*, Layout>, Registers> cached_;
  std::unordered_map<const ir::Value*, Staged> staged_;
  std::unordered_map<const ir::Value*, std::optional<Layout>> own_layouts_;
  Computed* computed_ = nullptr;  // in the loop that is being written
  Accesses* accesses_ = nullptr;
  size_t table_reads_ = 0;
};

// The axis along which the value lies side by side in the memory that it is read from, if that is known.
std::optional<size_t> contiguous_axis(const ir::Value* value);

}  // namespace tegula::gpu
