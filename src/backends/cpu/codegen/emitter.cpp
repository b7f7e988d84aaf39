#include "backends/cpu/codegen/emitter.hpp"

#include <algorithm>
#include "backends/cpu/codegen/lines.hpp"

namespace tegula::cpu {
namespace {

int64_t lanes_of(LLVMTypeRef type) { return LLVMGetTypeKind(type) == LLVMVectorTypeKind ? LLVMGetVectorSize(type) : 1; }
LLVMTypeRef with_lanes(LLVMTypeRef type, int64_t lanes) { return lanes == 1 ? type : LLVMVectorType(type, lanes); }
DType stored_as(DType dtype) { return dtype == boolean ? u8 : dtype; }

LLVMValueRef repeated(LLVMValueRef constant, int64_t lanes) {
  std::vector<LLVMValueRef> elements(lanes, constant);
  return lanes == 1 ? constant : LLVMConstVector(elements.data(), lanes);
}

}  // namespace

std::optional<int64_t> Reg::known() const {
  if (LLVMIsAConstantInt(value) == nullptr) return std::nullopt;
  return LLVMGetIntTypeWidth(type()) == 1 ? LLVMConstIntGetZExtValue(value) : LLVMConstIntGetSExtValue(value);
}

Reg RegOrNumber::like(Reg other) const {
  if (reg.value != nullptr) return reg;
  const int64_t lanes = lanes_of(other.type());
  LLVMTypeRef element = lanes == 1 ? other.type() : LLVMGetElementType(other.type());
  return {other.builder, repeated(LLVMConstInt(element, number, 1), lanes)};
}

Reg binary(LLVMOpcode code, Reg a, RegOrNumber b) {
  return {a.builder, LLVMBuildBinOp(a.builder, code, a, b.like(a), "")};
}

Reg compare(LLVMIntPredicate predicate, Reg a, RegOrNumber b) {
  return {a.builder, LLVMBuildICmp(a.builder, predicate, a, b.like(a), "")};
}

Reg compare(LLVMRealPredicate predicate, Reg a, Reg b) {
  return {a.builder, LLVMBuildFCmp(a.builder, predicate, a, b, "")};
}

Reg convert(LLVMOpcode code, Reg a, LLVMTypeRef type) {
  return a.type() == type ? a : Reg{a.builder, LLVMBuildCast(a.builder, code, a, type, "")};
}

Reg select(Reg condition, Reg a, RegOrNumber b) {
  const Reg other = b.like(a);
  if (condition.known() == 1 || a.value == other.value) return a;
  if (condition.known() == 0) return other;
  return {a.builder, LLVMBuildSelect(a.builder, condition, a, other, "")};
}

Reg operator+(Reg a, RegOrNumber b) {
  const Reg other = b.like(a);
  return a.known() == 0 ? other : other.known() == 0 ? a : binary(LLVMAdd, a, other);
}

Reg operator*(Reg a, RegOrNumber b) {
  const Reg other = b.like(a);
  if (a.known() == 0 || other.known() == 1) return a;
  return a.known() == 1 || other.known() == 0 ? other : binary(LLVMMul, a, other);
}

Reg both(Reg a, Reg b) {
  if (a.known() == 0 || b.known() == 1) return a;
  return a.known() == 1 || b.known() == 0 ? b : binary(LLVMAnd, a, b);
}

Emitter::Emitter(LLVMModuleRef module, const Machine& machine, const std::string& name, std::string_view parameters,
                 bool exported)
    : module_(module),
      context_(LLVMGetModuleContext(module)),
      machine_(machine),
      builder_(LLVMCreateBuilderInContext(context_)),
      entry_(LLVMCreateBuilderInContext(context_)) {
  function_ = declare(name, parameters);
  if (!exported) LLVMSetLinkage(function_, LLVMInternalLinkage);
  const auto mark = [&](unsigned index, std::string_view attribute) {
    const unsigned kind = LLVMGetEnumAttributeKindForName(attribute.data(), attribute.size());
    LLVMAddAttributeAtIndex(function_, index, LLVMCreateEnumAttribute(context_, kind, 0));
  };
  mark(LLVMAttributeFunctionIndex, "nounwind");
  for (size_t index = 0; index < parameters.size(); ++index)
    if (parameters[index] == 'P') mark(index + 1, "noalias");
  // Without these, x86 splits 512-bit vectors on the processors that prefer shorter ones.
  for (const char* attribute : {"min-legal-vector-width", "prefer-vector-width"})
    LLVMAddTargetDependentFunctionAttr(function_, attribute, std::to_string(machine.lanes * 32).c_str());

  LLVMPositionBuilderAtEnd(entry_, new_block());
  LLVMPositionBuilderAtEnd(builder_, new_block());
  LLVMPositionBuilderBefore(entry_, LLVMBuildBr(entry_, LLVMGetInsertBlock(builder_)));
}

Emitter::Emitter(const Emitter& caller, const std::string& name, std::string_view parameters)
    : Emitter(caller.module_, caller.machine(), name, parameters, false) {
  if (caller.lines_) describe(caller.lines_->name(), caller.lines_->current());
}

void Emitter::describe(const std::string& name, Location start) {
  if (machine_.debug_level == 0) return;
  lines_ = std::make_unique<LineTable>(function_, name, start);
  locate(start);
}

Location Emitter::locate(Location location) const {
  if (!lines_) return {};
  const Location before = lines_->current();
  lines_->move_to(location, builder_);
  return before;
}

LLVMValueRef Emitter::declare(const std::string& name, std::string_view parameters) const {
  if (LLVMValueRef declared = function_named(name)) return declared;
  std::vector<LLVMTypeRef> types;
  for (const char kind : parameters) types.push_back(kind == 'i' ? type_of(i64) : pointer_type());
  return LLVMAddFunction(module_, name.c_str(),
                         LLVMFunctionType(LLVMVoidTypeInContext(context_), types.data(), types.size(), 0));
}

Emitter::~Emitter() {
  LLVMBuildRetVoid(builder_);
  LLVMDisposeBuilder(builder_);
  LLVMDisposeBuilder(entry_);
}

LLVMTypeRef Emitter::type_of(DType dtype, int64_t lanes) const {
  if (dtype == f32) return with_lanes(LLVMFloatTypeInContext(context_), lanes);
  if (dtype == f64) return with_lanes(LLVMDoubleTypeInContext(context_), lanes);
  return with_lanes(LLVMIntTypeInContext(context_, dtype == boolean ? 1 : 8 * size_of(dtype)), lanes);
}

LLVMTypeRef Emitter::half_type(int64_t lanes) const { return with_lanes(LLVMHalfTypeInContext(context_), lanes); }

Reg Emitter::constant(Word word, DType dtype, int64_t lanes) const {
  if (dtype == f32 || dtype == f64) return reg(repeated(LLVMConstReal(type_of(dtype), to_double(word)), lanes));
  uint64_t bits = 0;
  write_word(reinterpret_cast<std::byte*>(&bits), dtype, word);
  return reg(repeated(LLVMConstInt(type_of(dtype), bits, 0), lanes));
}

Reg Emitter::vector_of(const Regs& elements) const {
  if (elements.size() == 1) return elements[0];
  LLVMValueRef vector = LLVMGetPoison(LLVMVectorType(elements[0].type(), elements.size()));
  for (int64_t index = 0; index < std::ssize(elements); ++index)
    vector = LLVMBuildInsertElement(builder_, vector, elements[index], number(index), "");
  return reg(vector);
}

Reg Emitter::splat(Reg scalar, int64_t lanes) const {
  if (lanes == 1) return scalar;
  const Reg rest = reg(LLVMGetPoison(LLVMVectorType(scalar.type(), lanes)));
  return shuffle(reg(LLVMBuildInsertElement(builder_, rest, scalar, number(0), "")), rest, Shape(lanes, 0));
}

Reg Emitter::shuffle(Reg a, Reg b, const std::vector<int64_t>& lanes) const {
  if (lanes.size() == 1) return lane(a, lanes[0]);
  std::vector<LLVMValueRef> mask;
  for (const int64_t index : lanes) mask.push_back(constant(index, i32));
  return reg(LLVMBuildShuffleVector(builder_, a, b, LLVMConstVector(mask.data(), mask.size()), ""));
}

Reg Emitter::lane(Reg vector, int64_t index) const {
  return reg(LLVMBuildExtractElement(builder_, vector, number(index), ""));
}

Reg Emitter::resized(Reg vector, int64_t lanes) const {
  const int64_t had = lanes_of(vector.type());
  if (had == lanes) return vector;
  if (had == 1) {
    LLVMValueRef zeros = LLVMConstNull(LLVMVectorType(vector.type(), lanes));
    return reg(LLVMBuildInsertElement(builder_, zeros, vector, number(0), ""));
  }
  Shape chosen;
  for (int64_t index = 0; index < lanes; ++index) chosen.push_back(std::min(index, had));
  return shuffle(vector, reg(LLVMConstNull(vector.type())), chosen);
}

Reg Emitter::bytes_between(Reg first, Reg second) const {
  return convert(LLVMPtrToInt, second, type_of(i64)) - convert(LLVMPtrToInt, first, type_of(i64));
}

Reg Emitter::at(Reg address, Reg elements, DType dtype) const {
  if (elements.known() == 0) return address;
  return reg(LLVMBuildGEP2(builder_, type_of(stored_as(dtype)), address, &elements.value, 1, ""));
}

// Only an element's own alignment is ever assumed; an unaligned instruction costs nothing on aligned data.
Reg Emitter::load(Reg address, DType dtype, int64_t lanes) const {
  const Reg value = reg(LLVMBuildLoad2(builder_, type_of(stored_as(dtype), lanes), address, ""));
  LLVMSetAlignment(value, size_of(dtype));
  return dtype == boolean ? compare(LLVMIntNE, value, 0) : value;
}

Reg Emitter::load_every(Reg address, int64_t stride, DType dtype, int64_t lanes) const {
  const int64_t span = (lanes - 1) * stride + 1;
  Reg result = load(address, dtype, lanes);
  for (int64_t next = lanes; next < span; next += lanes) {
    const int64_t start = std::min(next, span - lanes);
    Shape order;
    for (int64_t lane = 0; lane < lanes; ++lane) {
      const int64_t place = lane * stride;
      // Until the first shuffle, the result has its elements where they lie in memory.
      const int64_t kept = next == lanes && place < lanes ? place : lane;
      order.push_back(place >= next && place < start + lanes ? lanes + place - start : kept);
    }
    result = shuffle(result, load(at(address, number(start), dtype), dtype, lanes), order);
  }
  return result;
}

Reg Emitter::load_pointer(Reg table, Reg index) const {
  return reg(LLVMBuildLoad2(builder_, pointer_type(), at(table, index, i64), ""));
}

void Emitter::store(Reg address, Reg value, DType dtype) const {
  if (dtype == boolean) value = convert(LLVMZExt, value, type_of(u8, lanes_of(value.type())));
  LLVMSetAlignment(LLVMBuildStore(builder_, value, address), size_of(dtype));
}

Reg Emitter::load_if(Reg mask, Reg address, DType dtype, Reg pad) const {
  if (lanes_of(mask.type()) > 1)
    return intrinsic("llvm.masked.load", {pad.type(), pointer_type()},
                     {address, constant(bytes_of(dtype), i32), mask, pad});
  if (mask.known() == 1) return load(address, dtype);
  const Variable result = variable(pad);
  when(mask, [&] { result.set(load(address, dtype)); });
  return result.get();
}

void Emitter::store_if(Reg mask, Reg address, DType dtype, Reg value) const {
  if (lanes_of(mask.type()) == 1) return when(mask, [&] { store(address, value, dtype); });
  intrinsic("llvm.masked.store", {value.type(), pointer_type()},
            {value, address, constant(bytes_of(dtype), i32), mask});
}

LLVMValueRef Emitter::late_number() const {
  LLVMValueRef global = LLVMAddGlobal(module_, type_of(i64), "late");
  LLVMSetGlobalConstant(global, 1);
  LLVMSetLinkage(global, LLVMPrivateLinkage);
  return global;
}

Reg Emitter::allocate(LLVMTypeRef type) const { return reg(LLVMBuildAlloca(entry_, type, "")); }

Reg Emitter::on_stack(DType dtype, int64_t count) const {
  return allocate(LLVMArrayType2(type_of(stored_as(dtype)), count));
}

Reg Emitter::table_of(const std::vector<Word>& words, DType dtype) const {
  std::string bytes(words.size() * size_of(dtype), 0);
  for (size_t index = 0; index < words.size(); ++index)
    write_word(reinterpret_cast<std::byte*>(&bytes[index * size_of(dtype)]), dtype, words[index]);
  LLVMValueRef contents = LLVMConstStringInContext2(context_, bytes.data(), bytes.size(), 1);
  LLVMValueRef table = LLVMAddGlobal(module_, LLVMTypeOf(contents), "table");
  LLVMSetInitializer(table, contents);
  LLVMSetGlobalConstant(table, 1);
  LLVMSetLinkage(table, LLVMPrivateLinkage);
  LLVMSetAlignment(table, 64);
  return reg(table);
}

Variable Emitter::variable(Reg initial) const {
  const Variable variable{allocate(initial.type()), initial.type()};
  variable.set(initial);
  return variable;
}

void Emitter::prefetch(Reg address, int cache_level) const {
  intrinsic("llvm.prefetch", {pointer_type()},
            {address, constant(0, i32), constant(4 - cache_level, i32), constant(1, i32)});
}

Reg Emitter::intrinsic(std::string_view name, std::vector<LLVMTypeRef> overloads, const Regs& arguments) const {
  LLVMValueRef function = LLVMGetIntrinsicDeclaration(module_, LLVMLookupIntrinsicID(name.data(), name.size()),
                                                      overloads.data(), overloads.size());
  std::vector<LLVMValueRef> values(arguments.begin(), arguments.end());
  return reg(LLVMBuildCall2(builder_, LLVMGlobalGetValueType(function), function, values.data(), values.size(), ""));
}

void Emitter::call(LLVMValueRef function, const Regs& arguments) const {
  std::vector<LLVMValueRef> values(arguments.begin(), arguments.end());
  std::vector<LLVMTypeRef> types(values.size());
  std::ranges::transform(values, types.begin(), LLVMTypeOf);
  LLVMBuildCall2(builder_, LLVMFunctionType(LLVMVoidTypeInContext(context_), types.data(), types.size(), 0), function,
                 values.data(), values.size(), "");
}

void Emitter::when(Reg condition, const std::function<void()>& body, const std::function<void()>& otherwise) const {
  if (const std::optional<int64_t> known = condition.known()) {
    if (const auto& arm = *known != 0 ? body : otherwise) arm();
    return;
  }
  LLVMBasicBlockRef yes = new_block(), no = new_block(), after = new_block();
  LLVMBuildCondBr(builder_, condition, yes, no);
  for (const auto& [block, arm] : {std::pair(yes, &body), std::pair(no, &otherwise)}) {
    LLVMPositionBuilderAtEnd(builder_, block);
    if (*arm) (*arm)();
    LLVMBuildBr(builder_, after);
  }
  LLVMPositionBuilderAtEnd(builder_, after);
}

void Emitter::loop(Reg begin, Reg end, int64_t step, const std::function<void(Reg)>& body) const {
  when(begin < end, [&] {
    if ((begin + step >= end).known() == 1) return body(begin);
    LLVMBasicBlockRef before = LLVMGetInsertBlock(builder_), top = new_block();
    LLVMBuildBr(builder_, top);
    LLVMPositionBuilderAtEnd(builder_, top);
    const Reg index = reg(LLVMBuildPhi(builder_, begin.type(), ""));
    body(index);
    const Reg next = reg(LLVMBuildNSWAdd(builder_, index, number(step), ""));
    LLVMValueRef values[] = {begin, next};
    LLVMBasicBlockRef blocks[] = {before, LLVMGetInsertBlock(builder_)}, after = new_block();
    LLVMAddIncoming(index, values, blocks, 2);
    LLVMBuildCondBr(builder_, next < end, top, after);
    LLVMPositionBuilderAtEnd(builder_, after);
  });
}

void Emitter::loop_while(const std::function<Reg()>& condition, const std::function<void()>& body) const {
  LLVMBasicBlockRef top = new_block(), inside = new_block(), after = new_block();
  LLVMBuildBr(builder_, top);
  LLVMPositionBuilderAtEnd(builder_, top);
  LLVMBuildCondBr(builder_, condition(), inside, after);
  LLVMPositionBuilderAtEnd(builder_, inside);
  body();
  LLVMBuildBr(builder_, top);
  LLVMPositionBuilderAtEnd(builder_, after);
}

void Emitter::return_if(Reg condition, const std::function<void()>& first) const {
  when(condition, [&] {
    first();
    LLVMBuildRetVoid(builder_);
    LLVMPositionBuilderAtEnd(builder_, new_block());
  });
}

}  // namespace tegula::cpu
