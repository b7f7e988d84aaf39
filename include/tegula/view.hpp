#pragma once

// Views of memory, and the ops that read and write through them.

#include <cstdint>
#include <vector>

#include "tegula/target.hpp"
#include "tegula/tile.hpp"

namespace tegula {

// A strided view. What hangs over its edges, or over those of a view that it was cut from, reads as the pad and is
// never written. Unlike a Tile it is not a variable: it cannot be carried out of a traced loop or branch.
class TEGULA_API View {
 public:
  View(const View& other);
  View& operator=(const View& other);
  ~View();

  DType dtype() const;
  int rank() const;
  Tile extent(int axis, detail::Where where = detail::Where::current()) const;
  // The extent as a trace-time number. The kernel is traced again for each value that it takes.
  std::int64_t pin(int axis, detail::Where where = detail::Where::current()) const;

  // Drops the leading axis.
  View operator[](Operand index) const;
  // Element i is element at + i * step of this view. With no step, every step is 1.
  View slice(const Operands& at, const Operands& shape, const Shape& step = {},
             detail::Where where = detail::Where::current()) const;
  // Axis d of the result is axis order[d] of this view.
  View permute(const std::vector<int>& order, detail::Where where = detail::Where::current()) const;
  // Makes two axes of one: ceil(extent / inner), then inner.
  View split(int axis, std::int64_t inner, detail::Where where = detail::Where::current()) const;
  // Inserts an axis along which every element repeats. The result cannot be written.
  View broadcast(int axis, Operand extent) const;

  // One element, or 0 outside the view.
  Tile operator()(detail::Where where = detail::Where::current()) const;
  Tile operator()(Operand i) const;
  Tile operator()(Operand i, Operand j) const;
  Tile operator()(Operand i, Operand j, Operand k) const;
  Tile operator()(Operand i, Operand j, Operand k, Operand l) const;

 private:
  friend struct detail::Internals;
  View(detail::Handle value, std::uint32_t region);

  detail::Handle value_;
  std::uint32_t region_;  // where this object was made
};

// A kernel's parameter types, which also declare its access. `Out` discards the earlier contents.
struct In : View {
  In(const View& view) : View(view) {}
};
struct Out : View {
  Out(const View& view) : View(view) {}
};
struct InOut : View {
  InOut(const View& view) : View(view) {}
};

// A parameter that only copies may touch: Plane<In>, Plane<Out> or Plane<InOut>.
template <class Access>
struct Plane : Access {
  Plane(const View& view) : Access(view) {}
};

// Where a Scratch starts, in bytes from the start of its memory. Only devices with such memories heed it.
struct Address {
  std::int64_t bytes = 0;
};

// Memory private to one task, or in Space::cluster to one cluster of a gang. Its contents are unspecified until
// written.
struct TEGULA_API Scratch : View {
  Scratch(const Shape& shape, DType type, Space space, Address address, detail::Where where = detail::Where::current());
  Scratch(const Shape& shape, DType type, Space space = Space::core, detail::Where where = detail::Where::current());
};

// A small array of which each work-item, task or call has its own. Its contents are unspecified until written.
struct TEGULA_API Private : View {
  Private(const Shape& shape, DType type, detail::Where where = detail::Where::current());
};

// The extremes of whichever element type is loaded: the infinities, for floats.
enum class Pad : std::uint8_t { lowest, highest };

// `at` has one integer scalar for each axis of the view. A tile of lower rank lies along the view's last axes.
TEGULA_API Tile load(const View& view, const Operands& at, const Shape& shape,
                     detail::Where where = detail::Where::current());
TEGULA_API Tile load(const View& view, const Operands& at, const Shape& shape, Operand pad);
TEGULA_API Tile load(const View& view, const Operands& at, const Shape& shape, Pad pad,
                     detail::Where where = detail::Where::current());
TEGULA_API void store(const View& view, const Operands& at, Operand tile);
// True where the same load would read memory and not the pad.
TEGULA_API Tile valid(const View& view, const Operands& at, const Shape& shape,
                      detail::Where where = detail::Where::current());
// A hint that the same load will come soon.
TEGULA_API void prefetch(const View& view, const Operands& at, const Shape& shape,
                         detail::Where where = detail::Where::current());

// `indices` has one integer tile for each axis of the view; they broadcast together, and with `values`.
TEGULA_API Tile gather(const View& view, const Operands& indices, Operand pad = Operand(0));
// Of several values for one element, the last in row-major order stays.
TEGULA_API void scatter(const View& view, const Operands& indices, Operand values);
// Each returns what the elements held before, or 0 outside the view. Scalar indices place a whole tile, as `store`
// does.
TEGULA_API Tile atomic_add(const View& view, const Operands& indices, Operand values);
TEGULA_API Tile atomic_max(const View& view, const Operands& indices, Operand values);
TEGULA_API Tile atomic_min(const View& view, const Operands& indices, Operand values);

}  // namespace tegula
