#pragma once

// A tournament tree, which gives the elements of a list one at a time, greatest key first, without sorting the rest.
//
// The list is cut into blocks of `fan_in` elements. A node of the lowest level holds a block's greatest key, and a node
// of each further level the best of `fan_in` nodes below it. Taking an element costs one vector step for each level.
// The list itself is never changed: what has been taken is all that goes before the last element taken.

#include <functional>

#include "tegula/tegula.hpp"

namespace tegula::kernels {

// The type of the integers that stand for elements of this type while they are sorted.
DType sort_key_type(DType type);
// Signed integers in the order of the elements. The two zeros are equal, and a NaN is greater than any number.
Tile sort_keys(const Tile& x);

class Tournament {
 public:
  static constexpr std::int64_t fan_in = 64;
  // The keys of the block that starts at this position. Those past the list's end do not matter.
  using Keys = std::function<Tile(const Tile& first)>;

  // How many nodes a list needs at most: the levels shrink geometrically, and each may be rounded up by one.
  static auto nodes_for(const auto& length) { return floor_div(length, fan_in / 2) + most_levels; }

  // The nodes lie in `keys`, and in `winners`, which has the i32 number of the block that each key is from.
  Tournament(const View& keys, const View& winners, const Tile& length, Keys keys_at);

  // Fills the lowest level for the elements from `first`, a multiple of `fan_in`. Tasks may share this work.
  void enter(const Tile& first, const Tile& count) const;
  // Fills the other levels, once every element has been entered.
  void play();
  // The position of the best element that is left; of equal keys, the first. One must be left.
  Tile take();

 private:
  static constexpr std::int64_t most_levels = 8;

  struct Node {
    Tile key, winner;
  };

  Tile blocks() const;
  void put(const Tile& place, const Node& node) const;
  // The best of the `fan_in` nodes from `first`, in the level of `count` nodes that starts at `level`.
  Node best_of(const Tile& level, const Tile& count, const Tile& first) const;

  View keys_, winners_;
  Tile length_;
  Keys keys_at_;
  Node root_;
  Tile last_key_, last_position_;
};

}  // namespace tegula::kernels
