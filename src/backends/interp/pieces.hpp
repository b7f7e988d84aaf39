#pragma once

// Where the elements of a tile lie, a row at a time, and moving them to and from there.

#include <vector>

#include "backends/interp/tiles.hpp"

namespace tegula::interp {

// Neighbouring elements of a tile that all hang over an edge, or else lie evenly spaced in memory.
struct Piece {
  std::byte* first = nullptr;  // null if they hang over
  int64_t stride = 0;          // in bytes
  int64_t count = 1;
};

// In the tile's row-major order.
using Pieces = std::vector<Piece>;

// Makes one piece of two that lie end to end.
void append(Pieces& pieces, const Piece& piece, int64_t element_bytes);

// Each tile has as many elements as the pieces.
void read(const Pieces& from, DType type, Word pad, Elements& result);
void write(const Pieces& to, DType type, const Elements& values);
// `before` gets what each element held, or 0 if it hangs over.
void update(const Pieces& to, DType type, ir::Opcode combiner, const Elements& values, Elements& before);
// Reads all before it writes any. Nothing of `to` hangs over.
void copy(const Pieces& to, const Pieces& from, DType type, Word pad);

}  // namespace tegula::interp
