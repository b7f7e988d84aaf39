#pragma once

// A matrix in shared memory as the tensor cores read it. It lies in panels that are 128 bytes wide, and in each row of
// a panel the 16-byte pieces are shuffled by the row's number, so that neither rows nor columns meet in a bank.

#include "backends/gpu/codegen/tiles.hpp"

namespace tegula::gpu {

inline constexpr int64_t panel_bytes = 128;
// For the barriers through which bulk copies and their readers signal each other.
inline constexpr int64_t signal_bytes = 1024;
// Marks the scratches through which operands are fetched ahead.
inline constexpr std::string_view slots_label = "operand slots";

struct Operand {
  Text pointer;
  DType type;
  Shape shape;      // its leading axes together are the rows
  bool runs_down;   // neighbours in a column lie side by side, and not those in a row
  Text start = {};  // how many bytes into shared memory it lies

  int64_t bytes() const;
  int64_t panel_stride() const;  // in bytes
  // In elements, for a row and a column of the matrix.
  Text offset(const Text& row, const Text& column) const;
  Text at(const Point& point) const;
  Operand transposed() const { return {pointer, type, {shape[1], shape[0]}, !runs_down, start}; }
};

// How far the warps reach along a side of a matrix, which may be past its edge.
int64_t covered_extent(int64_t extent);
// Whichever way it comes to lie.
int64_t most_operand_bytes(const ir::Type& tile);

bool is_slot(const ir::Value* window_or_scratch);
// The first of the scratch's slots.
Operand first_slot(const Tiles& tiles, const ir::Value* scratch);
// Starts the copy that this `write` of a `read` stands for.
void fill_slot(Tiles& tiles, const ir::Op& write);
// The slot that a window of the scratch is on.
Operand slot_at(const Tiles& tiles, const ir::Value* window);
// Stores a tile as an operand.
void fill(Tiles& tiles, const Operand& operand, const Registers& tile);

}  // namespace tegula::gpu
