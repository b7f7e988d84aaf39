#pragma once

#include "backends/cpu/codegen/tiles.hpp"
#include "backends/cpu/matmul/microkernel.hpp"

namespace tegula::cpu {

// The products that one `mma` op adds to its accumulator. Loops that only accumulate collect their operands' addresses
// here, and so run inside the microkernel.
class Batch {
 public:
  // `owner` is the mma itself, or the outermost loop around it; `initial` and `result` are the accumulator there.
  Batch(Tiles& tiles, const ir::Module& module, const ir::Op& mma, const ir::Op& owner, const ir::Value* initial,
        const ir::Value* result);

  const Memory& accumulator() const { return accumulator_; }
  // Adds the mma's present operands.
  void add();
  // Brings the accumulator up to date.
  void finish() const;
  // The `write` that is all that becomes of the result, if the last products can wait for it; or null.
  const ir::Op* later_write() const { return later_write_; }
  // In place of `finish`: computes what that `write` stores, a block at a time, as Tiles::write would.
  void finish_into(const Memory& target, const Regs& extents) const;

 private:
  struct Operand {
    Memory memory;
    Reg lasts;  // whether it will still be there, with these strides, after more trips
  };

  Operand operand(const ir::Value* value);
  bool needs_repacking(const ir::Value* b) const;
  Operand repacked(const ir::Value* b);
  void write_words(const Memory& words, const ir::Value* b) const;
  void flush(const Microkernel::Finish& finish = {}) const;
  void list_rows(const Memory& a) const;

  Tiles& tiles_;
  const Emitter& out_;
  const ir::Op& mma_;
  const ir::Op& owner_;
  const ir::Value* right_;
  const ir::Op* later_write_ = nullptr;
  Microkernel kernel_;
  Regs extents_;
  Memory accumulator_;
  Reg pairs_, row_offsets_, spare_;
  Variable count_, is_zero_, b_row_stride_, b_panel_stride_;
};

// The mma that is all that ever touches the loop's carried value of this index, or null.
const ir::Op* accumulating_mma(const Placement& placement, const ir::Op& loop, size_t index);
// Whether a tile that could be read in place, with this stride, would only be copied by an mma's Batch.
bool is_only_repacked(const Tiles& tiles, const ir::Value* b, std::optional<int64_t> row_stride);
// Whether a reshape or an unpack only makes [K, N] of panels for mma ops, which read the panels themselves.
bool only_joins_panels(const Tiles& tiles, const ir::Op& join);

}  // namespace tegula::cpu
