#pragma once

// Writes one LLVM function, with structured control flow.

#include <llvm-c/Core.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "backends/cpu/machine.hpp"

namespace tegula::cpu {

// An LLVM value. The operators are for signed indices and conditions, and fold constants.
struct Reg {
  LLVMBuilderRef builder = nullptr;
  LLVMValueRef value = nullptr;

  // A template, or the built-in pointer arithmetic would compete with the operators below.
  template <std::same_as<LLVMValueRef> T>
  operator T() const {
    return value;
  }
  LLVMTypeRef type() const { return LLVMTypeOf(value); }
  // A scalar integer's value, if it is a constant.
  std::optional<int64_t> known() const;
};

using Regs = std::vector<Reg>;

// The second operand of an operator: a Reg, or a number that takes the first operand's type.
struct RegOrNumber {
  RegOrNumber(Reg value) : reg(value) {}
  template <std::integral T>
  RegOrNumber(T value) : number(static_cast<int64_t>(value)) {}
  Reg like(Reg other) const;

  Reg reg;
  int64_t number = 0;
};

Reg binary(LLVMOpcode code, Reg a, RegOrNumber b);
Reg compare(LLVMIntPredicate predicate, Reg a, RegOrNumber b);
Reg compare(LLVMRealPredicate predicate, Reg a, Reg b);
Reg convert(LLVMOpcode code, Reg a, LLVMTypeRef type);
Reg select(Reg condition, Reg a, RegOrNumber b);
Reg operator+(Reg a, RegOrNumber b);
Reg operator*(Reg a, RegOrNumber b);
Reg both(Reg a, Reg b);
inline Reg operator-(Reg a, RegOrNumber b) { return binary(LLVMSub, a, b); }
inline Reg operator/(Reg a, RegOrNumber b) { return binary(LLVMUDiv, a, b); }
inline Reg operator%(Reg a, RegOrNumber b) { return binary(LLVMURem, a, b); }
inline Reg operator<(Reg a, RegOrNumber b) { return compare(LLVMIntSLT, a, b); }
inline Reg operator>(Reg a, RegOrNumber b) { return compare(LLVMIntSGT, a, b); }
inline Reg operator>=(Reg a, RegOrNumber b) { return compare(LLVMIntSGE, a, b); }
inline Reg equal(Reg a, RegOrNumber b) { return compare(LLVMIntEQ, a, b); }
inline Reg operator!(Reg a) { return binary(LLVMXor, a, -1); }
inline Reg either(Reg a, Reg b) { return !both(!a, !b); }
inline Reg least(Reg a, RegOrNumber b) { return select(a < b, a, b); }
inline Reg greatest(Reg a, RegOrNumber b) { return select(a > b, a, b); }
inline Reg divide_up(Reg a, int64_t b) { return (a + (b - 1)) / b; }

// A value that changes as the function runs. LLVM keeps it in a register.
struct Variable {
  Reg address;
  LLVMTypeRef type = nullptr;

  Reg get() const { return {address.builder, LLVMBuildLoad2(address.builder, type, address, "")}; }
  void set(Reg value) const { LLVMBuildStore(address.builder, value, address); }
};

// Up to this stride, shuffles load a vector sooner than a load for each element would.
inline constexpr int64_t longest_shuffled_stride = 4;

class LineTable;

class Emitter {
 public:
  // Parameters are 'p' for a pointer, 'P' for one that aliases nothing else, and 'i' for an i64. It returns nothing.
  Emitter(LLVMModuleRef module, const Machine& machine, const std::string& name, std::string_view parameters,
          bool exported);
  // A helper function, in the same module as `caller`.
  Emitter(const Emitter& caller, const std::string& name, std::string_view parameters);
  Emitter(const Emitter&) = delete;
  Emitter& operator=(const Emitter&) = delete;
  ~Emitter();

  const Machine& machine() const { return machine_; }
  LLVMValueRef function() const { return function_; }
  LLVMValueRef function_named(const std::string& name) const { return LLVMGetNamedFunction(module_, name.c_str()); }
  // The function of that name, which an Emitter may write before or after.
  LLVMValueRef declare(const std::string& name, std::string_view parameters) const;
  Reg parameter(unsigned index) const { return reg(LLVMGetParam(function_, index)); }
  Reg reg(LLVMValueRef value) const { return {builder_, value}; }
  LLVMBuilderRef builder() const { return builder_; }

  // ---- Line information, if the machine asks for it

  void describe(const std::string& name, Location start);
  // Of the code that follows. It gives the location before.
  Location locate(Location location) const;

  // ---- Values. One lane means a scalar. In a register a boolean is a bit, and a 16-bit float is its bits.

  LLVMTypeRef type_of(DType dtype, int64_t lanes = 1) const;
  LLVMTypeRef pointer_type() const { return LLVMPointerTypeInContext(context_, 0); }
  LLVMTypeRef half_type(int64_t lanes) const;
  Reg number(int64_t value) const { return constant(value, i64); }
  Reg truth(bool value) const { return constant(value ? 1 : 0, boolean); }
  Reg constant(Word word, DType dtype, int64_t lanes = 1) const;
  Reg vector_of(const Regs& elements) const;
  Reg splat(Reg scalar, int64_t lanes) const;
  // Lanes of `a`, numbered on into `b`.
  Reg shuffle(Reg a, Reg b, const std::vector<int64_t>& lanes) const;
  Reg lane(Reg vector, int64_t index) const;
  // Its first lanes, and zeros if there are too few.
  Reg resized(Reg vector, int64_t lanes) const;

  // ---- Memory

  Reg at(Reg address, Reg elements, DType dtype) const;
  Reg bytes_between(Reg first, Reg second) const;
  Reg load(Reg address, DType dtype, int64_t lanes = 1) const;
  // Every `stride`th element, by whole vectors and shuffles. It reads nothing past the last.
  Reg load_every(Reg address, int64_t stride, DType dtype, int64_t lanes) const;
  Reg load_pointer(Reg table, Reg index) const;
  void store(Reg address, Reg value, DType dtype) const;
  // Only where the mask holds, which may be a vector.
  Reg load_if(Reg mask, Reg address, DType dtype, Reg pad) const;
  void store_if(Reg mask, Reg address, DType dtype, Reg value) const;
  Reg on_stack(DType dtype, int64_t count) const;
  Reg table_of(const std::vector<Word>& words, DType dtype) const;
  // A constant i64 in memory, which LLVMSetInitializer must give its value.
  LLVMValueRef late_number() const;
  Variable variable(Reg initial) const;
  void prefetch(Reg address, int cache_level = 2) const;

  // ---- Calls and control. A condition or a count that is known emits no control flow.

  Reg intrinsic(std::string_view name, std::vector<LLVMTypeRef> overloads, const Regs& arguments) const;
  void call(LLVMValueRef function, const Regs& arguments) const;
  void when(Reg condition, const std::function<void()>& body, const std::function<void()>& otherwise = {}) const;
  // For step > 0.
  void loop(Reg begin, Reg end, int64_t step, const std::function<void(Reg)>& body) const;
  void loop(Reg count, const std::function<void(Reg)>& body) const { loop(number(0), count, 1, body); }
  void loop_while(const std::function<Reg()>& condition, const std::function<void()>& body) const;
  void return_if(Reg condition, const std::function<void()>& first) const;

 private:
  LLVMBasicBlockRef new_block() const { return LLVMAppendBasicBlockInContext(context_, function_, ""); }
  Reg allocate(LLVMTypeRef type) const;

  LLVMModuleRef module_;
  LLVMContextRef context_;
  const Machine& machine_;
  LLVMBuilderRef builder_;
  LLVMBuilderRef entry_;  // stands in the first block, where stack slots must be
  LLVMValueRef function_;
  std::unique_ptr<LineTable> lines_;
};

}  // namespace tegula::cpu
