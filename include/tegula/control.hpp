#pragma once

// Traced loops and branches.

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "tegula/target.hpp"
#include "tegula/view.hpp"

namespace tegula {

// Tasks that start together on whole clusters, and so can meet at barriers.
struct Gang {
  int clusters = 1;  // 1, 2 or 4
  int cores = 0;     // in each cluster; 0 means all that the device has
};

// Who meets at a barrier: the tasks of a cluster or a gang, or the items of a work-group or a sub-group.
enum class Scope : std::uint8_t { cluster, gang, group, subgroup };

namespace detail {

// A C++ loop whose body runs once, between open() and close(), to record the traced loop's body.
class TEGULA_API Loop {
 public:
  Loop(Operands operands, bool parallel, Shape scale, Where where)
      : operands_(std::move(operands)), scale_(std::move(scale)), where_(where), parallel_(parallel) {}
  Loop(const Loop&) = default;
  Loop& operator=(const Loop&) = delete;
  ~Loop();

  void open();
  void close();
  bool is_open() const { return region_ != 0; }
  Tile index(std::size_t axis) const;
  std::size_t rank() const { return operands_.size(); }
  void set_stages(int stages) { stages_ = stages; }
  Loop& in_gangs(Gang gang) {
    gang_ = gang;
    return *this;
  }
  // An empty size means that there are no work-groups.
  Loop& of_items(Shape group) {
    group_ = std::move(group);
    return *this;
  }

 private:
  Operands operands_;  // begin, end and step; or the extents to cover
  Shape scale_;        // the extents of one task, if not 1
  Where where_;
  bool parallel_;
  int stages_ = 0;
  std::optional<Gang> gang_;
  std::optional<Shape> group_;
  std::uint32_t region_ = 0;
};

TEGULA_API Loop tile_loop(const View& view, const Shape& shape, Where where);

// `Index` is what the loop's variable holds: a Tile, or an array or vector of them.
template <class Index>
class LoopRange {
 public:
  struct Iterator {
    Loop* loop;

    Index operator*() const {
      if constexpr (std::same_as<Index, Tile>) {
        return loop->index(0);
      } else {
        Index indices;
        if constexpr (std::same_as<Index, std::vector<Tile>>) indices.resize(loop->rank());
        for (std::size_t axis = 0; axis < indices.size(); ++axis) indices[axis] = loop->index(axis);
        return indices;
      }
    }
    void operator++() const { loop->close(); }
    bool operator==(std::default_sentinel_t /*end*/) const { return !loop->is_open(); }
  };

  explicit LoopRange(const Loop& loop) : loop_(loop) {}

  Iterator begin() {
    loop_.open();
    return {&loop_};
  }
  std::default_sentinel_t end() const { return {}; }

  // How many trips may be in flight, on devices that pipeline loops. It never changes the result.
  LoopRange stages(int depth) const
    requires std::same_as<Index, Tile>
  {
    LoopRange copy = *this;
    copy.loop_.set_stages(depth);
    return copy;
  }

 private:
  Loop loop_;
};

class TEGULA_API Branch {
 public:
  void otherwise(const std::function<void()>& body) &&;

 private:
  friend struct Internals;
  explicit Branch(Handle branch) : branch_(branch) {}
  Handle branch_;
};

}  // namespace detail

// A sequential loop over i64 indices. A negative step counts down; a step of 0 makes no trips.
inline detail::LoopRange<Tile> range(Operand begin, Operand end, Operand step = Operand(1),
                                     detail::Where where = detail::Where::current()) {
  return detail::LoopRange<Tile>({{begin, end, step}, false, {}, where});
}

inline detail::LoopRange<Tile> range(Operand end, detail::Where where = detail::Where::current()) {
  return range(0, end, 1, where);
}

// A parallel loop with one task for each point of the grid.
template <std::size_t N>
detail::LoopRange<std::array<Tile, N>> tasks(const Operand (&grid)[N], detail::Where where = detail::Where::current()) {
  Operands counts;
  counts.assign(grid, grid + N);
  return detail::LoopRange<std::array<Tile, N>>({counts, true, {}, where});
}

// Each run of clusters x cores tasks, in row-major order, is one gang. The grid must fill whole gangs.
template <std::size_t N>
detail::LoopRange<std::array<Tile, N>> tasks(const Operand (&grid)[N], Gang gang,
                                             detail::Where where = detail::Where::current()) {
  Operands counts;
  counts.assign(grid, grid + N);
  return detail::LoopRange<std::array<Tile, N>>(detail::Loop(counts, true, {}, where).in_gangs(gang));
}

template <class T>
detail::LoopRange<std::vector<Tile>> tasks(const std::vector<T>& grid, detail::Where where = detail::Where::current()) {
  return detail::LoopRange<std::vector<Tile>>({Operands(grid, where), true, {}, where});
}

// A parallel loop with one task for each tile of the view. The indices are element offsets.
template <std::size_t N>
detail::LoopRange<std::array<Tile, N>> tiles(const View& view, const std::int64_t (&shape)[N],
                                             detail::Where where = detail::Where::current()) {
  return detail::LoopRange<std::array<Tile, N>>(detail::tile_loop(view, Shape(shape, shape + N), where));
}

inline detail::LoopRange<std::vector<Tile>> tiles(const View& view, const Shape& shape,
                                                  detail::Where where = detail::Where::current()) {
  return detail::LoopRange<std::vector<Tile>>(detail::tile_loop(view, shape, where));
}

// The task's row-major position in its grid, its core's in its cluster, and its cluster's in its gang. Outside a gang
// each task is alone: on core 0 of 1, in cluster 0 of 1.
TEGULA_API Tile task_id(detail::Where where = detail::Where::current());
TEGULA_API Tile task_count(detail::Where where = detail::Where::current());
TEGULA_API Tile core_id(detail::Where where = detail::Where::current());
TEGULA_API int core_count(detail::Where where = detail::Where::current());
TEGULA_API Tile cluster_id(detail::Where where = detail::Where::current());
TEGULA_API int cluster_count(detail::Where where = detail::Where::current());
// Waits until every task or item of the scope has reached this barrier. It completes no copy.
TEGULA_API void barrier(Scope scope, detail::Where where = detail::Where::current());

// A branch. Under a mask that is not a scalar the body may only assign, and does so where the mask holds.
TEGULA_API detail::Branch when(Operand condition, const std::function<void()>& body);
TEGULA_API void loop_while(const std::function<Tile()>& condition, const std::function<void()>& body,
                           detail::Where where = detail::Where::current());
// Leaves the innermost range or loop_while at once if the scalar condition holds.
TEGULA_API void break_if(Operand condition);

TEGULA_API const Target& target();

}  // namespace tegula
