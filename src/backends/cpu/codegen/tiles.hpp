#pragma once

// Where each value of a phase is, and the vector loops that compute tiles.

#include <unordered_map>

#include "backends/cpu/codegen/demand.hpp"
#include "backends/cpu/codegen/emitter.hpp"

namespace tegula::cpu {

// A tile's elements, in memory.
struct Memory {
  Reg address;
  Regs strides;  // in elements
  DType dtype = f32;
  LLVMValueRef buffer = nullptr;  // the compiler's own buffer that this lies in, if it always does
  bool whole = false;             // it is all of that buffer, in row-major order
  Reg in_place = {};              // for a `read`: whether this is the memory itself, and not a copy
  Reg is_stored = {};             // whether it is already where its one `write` would put it
};

class Tiles {
 public:
  // `lanes` elements along the vector axis, from `index` on.
  using Visit = std::function<void(const Regs& index, int64_t lanes)>;

  Tiles(const Emitter& emitter, const Placement& placed, const Demand& needs, Reg workspace, int64_t taken)
      : out(emitter), placement(placed), demand(needs), workspace_(workspace), workspace_bytes_(taken) {}

  const Emitter& out;
  const Placement& placement;
  const Demand& demand;
  Reg prefetches = {};  // the list of a PrefetchQueue, if the body has one
  // For the moment, this buffer's elements lie so many places further on.
  std::pair<LLVMValueRef, Reg> moved = {};

  // ---- Values. One that is neither in a register nor in memory is computed where it is used.

  void set(const ir::Value* value, Reg single) { registers_[value] = single; }
  // A single element is loaded at once.
  void set(const ir::Value* value, const Memory& memory);
  Reg single(const ir::Value* value) const { return registers_.at(value); }
  const Memory* find(const ir::Value* value) const;
  Reg evaluate(const ir::Value* value, const Regs& index, int64_t lanes) const;
  // The value's memory if it has any, or else a new copy.
  Memory memory_of(const ir::Value* value);
  // A new, whole buffer with the value in it.
  Memory copy_of(const ir::Value* value);
  // Computes the first `extents` of the value into `target`.
  void write(const Memory& target, const ir::Value* value, const Regs& extents) const;
  // The value's own buffer, if `user` may overwrite it.
  const Memory* spare_buffer(const ir::Value* value, const ir::Op& user) const;
  // Visits the memory that computing the value reads.
  void visit_sources(const ir::Value* value, const std::function<void(const Memory&)>& visit) const;

  // ---- Memory

  Memory allocate(DType dtype, const Shape& shape);
  // For what a loop or branch carries: a small tile goes on the stack, from where LLVM moves it to registers.
  Memory allocate_carried(const ir::Type& type);
  bool is_small(const Shape& shape) const;
  // Whether a tile is so small that its copies go there too.
  bool fits_registers(const Shape& shape) const;
  Memory whole_buffer(Reg address, DType dtype, const Shape& shape) const;
  int64_t workspace_bytes() const { return workspace_bytes_; }
  Reg address(const Memory& memory, const Regs& index) const;
  Reg load(const Memory& memory, const Shape& shape, const Regs& index, int64_t lanes) const;
  // The vector axis must have stride 1.
  void store(const Memory& memory, const Regs& index, Reg value) const;

  // ---- Loops

  // How many elements are needed along each axis.
  Regs needed(const Need& need, const Shape& shape) const;
  // How many the loops touch, which work in whole vectors.
  Regs touched(const Need& need, const Shape& shape) const;
  Regs extents_of(const ir::Value* value) const { return touched(demand.of(value), value->shape()); }
  Regs numbers(const Shape& values) const;
  // Visits the first `extents` of a tile, in row-major order. They come from `touched`, or are the whole shape. A small
  // tile is visited whole, by straight code, if `unroll` allows.
  void each_vector(const Shape& shape, const Regs& extents, const Visit& visit, bool unroll = true) const;
  void each_element(const Regs& extents, const std::function<void(const Regs&)>& visit) const;

 private:
  using Computed = std::unordered_map<const ir::Value*, Reg>;

  Reg evaluate(const ir::Value* value, const Regs& index, int64_t lanes, Computed& computed) const;
  Reg compute(const ir::Op& op, const Regs& index, int64_t lanes, Computed& computed) const;

  Reg workspace_;
  int64_t workspace_bytes_;
  std::unordered_map<const ir::Value*, Reg> registers_;
  std::unordered_map<const ir::Value*, Memory> memories_;
};

}  // namespace tegula::cpu
