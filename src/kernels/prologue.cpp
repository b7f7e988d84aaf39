#include "kernels/prologue.hpp"

namespace tegula::kernels {

Input Input::viewed(const std::function<View(const View&)>& view_of) const {
  std::vector<View> sources;
  for (const View& source : sources_) sources.push_back(view_of(source));
  return {std::move(sources), dtype_, prologue_};
}

Input Input::operator[](const Tile& index) const {
  return viewed([&](const View& source) { return source[index]; });
}

Input Input::permute(const std::vector<int>& order) const {
  return viewed([&](const View& source) { return source.permute(order); });
}

// The ops would turn the sources' padding into anything.
Tile Input::computed(const std::function<Tile(const View&)>& read, const Tile& is_inside) const {
  std::vector<Tile> tiles;
  for (const View& source : sources_) tiles.push_back(read(source));
  return select(is_inside, cast(prologue_(tiles), dtype_), zeros({}, dtype_));
}

Tile Input::load(const At& at, const Shape& shape) const {
  const auto read = [&](const View& source) { return tegula::load(source, at, shape); };
  return prologue_ ? computed(read, valid(extents(), at, shape)) : read(sources_[0]);
}

Tile Input::gather(const At& indices) const {
  const auto read = [&](const View& source) { return tegula::gather(source, indices); };
  if (!prologue_) return read(sources_[0]);
  std::vector<Tile> so_far = {true};
  for (int axis = 0; axis < rank(); ++axis)
    so_far.push_back(so_far.back() & (indices[axis] >= 0) & (indices[axis] < extent(axis)));
  return computed(read, so_far.back());
}

}  // namespace tegula::kernels
