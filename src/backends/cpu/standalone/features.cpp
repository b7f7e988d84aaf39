#include "backends/cpu/standalone/features.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>

namespace tegula::cpu {
namespace {

enum Register : std::uint8_t { eax, ebx, ecx, edx };

struct CpuidQuery {
  int64_t leaf, subleaf;
  Register answer;

  auto operator<=>(const CpuidQuery&) const = default;
};

struct Feature {
  std::string_view name;
  CpuidQuery query;
  int bit;
  int64_t state = 0;  // the bits of XCR0 for the registers that the system must save
};

constexpr int64_t avx_state = 0x6, avx512_state = 0xe6, amx_state = 0x60000;
constexpr Feature saves_state = {"", {1, 0, ecx}, 27};
constexpr Feature x86_features[] = {
    {"sse3", {1, 0, ecx}, 0},
    {"ssse3", {1, 0, ecx}, 9},
    {"fma", {1, 0, ecx}, 12},
    {"sse4.1", {1, 0, ecx}, 19},
    {"sse4.2", {1, 0, ecx}, 20},
    {"avx", {1, 0, ecx}, 28, avx_state},
    {"f16c", {1, 0, ecx}, 29},
    {"avx2", {7, 0, ebx}, 5},
    {"bmi2", {7, 0, ebx}, 8},
    {"avx512f", {7, 0, ebx}, 16, avx512_state},
    {"avx512dq", {7, 0, ebx}, 17},
    {"avx512bw", {7, 0, ebx}, 30},
    {"avx512vl", {7, 0, ebx}, 31},
    {"avx512vbmi", {7, 0, ecx}, 1},
    {"avx512vnni", {7, 0, ecx}, 11},
    {"amx-bf16", {7, 0, edx}, 22},
    {"amx-tile", {7, 0, edx}, 24, amx_state},
    {"amx-int8", {7, 0, edx}, 25},
    {"avxvnni", {7, 1, eax}, 4},
    {"avx512bf16", {7, 1, eax}, 5},
};

Reg assemble(const Emitter& out, std::string_view code, std::string_view constraints, std::vector<LLVMTypeRef> results,
             const Regs& operands) {
  std::vector<LLVMValueRef> values(operands.begin(), operands.end());
  std::vector<LLVMTypeRef> types(values.size());
  std::ranges::transform(values, types.begin(), LLVMTypeOf);
  LLVMTypeRef result = results.size() == 1
                           ? results[0]
                           : LLVMStructTypeInContext(LLVMGetTypeContext(results[0]), results.data(), results.size(), 0);
  LLVMTypeRef type = LLVMFunctionType(result, types.data(), types.size(), 0);
  LLVMValueRef assembly = LLVMGetInlineAsm(type, code.data(), code.size(), constraints.data(), constraints.size(), 1, 0,
                                           LLVMInlineAsmDialectATT, 0);
  return out.reg(LLVMBuildCall2(out.builder(), type, assembly, values.data(), values.size(), ""));
}

Reg ask(const Emitter& out, CpuidQuery query) {
  const Reg answers = assemble(out, "cpuid", "={ax},={bx},={cx},={dx},{ax},{cx}", std::vector(4, out.type_of(i32)),
                               {out.constant(query.leaf, i32), out.constant(query.subleaf, i32)});
  return out.reg(LLVMBuildExtractValue(out.builder(), answers, query.answer, ""));
}

Reg has_bits(Reg word, int64_t bits) { return equal(binary(LLVMAnd, word, bits), bits); }

// Linux gives a process the tile registers only on request.
Reg request_tiles(const Emitter& out) {
  constexpr int64_t arch_prctl = 158, request_permission = 0x1023, tile_data = 18;
  return equal(assemble(out, "syscall", "={ax},{ax},{di},{si},~{rcx},~{r11},~{memory}", {out.type_of(i64)},
                        {out.number(arch_prctl), out.number(request_permission), out.number(tile_data)}),
               0);
}

// A field of ID_AA64ISAR0_EL1. Linux lets a program read it since 4.11.
Reg has_arm_dot_product(const Emitter& out) {
  constexpr std::string_view encoding = "3:0:0:6:0";
  LLVMContextRef context = LLVMGetTypeContext(out.type_of(i64));
  LLVMMetadataRef name = LLVMMDStringInContext2(context, encoding.data(), encoding.size());
  const Reg fields = out.intrinsic("llvm.read_volatile_register", {out.type_of(i64)},
                                   {out.reg(LLVMMetadataAsValue(context, LLVMMDNodeInContext2(context, &name, 1)))});
  return !equal(binary(LLVMAnd, fields, int64_t{0xf} << 44), 0);
}

}  // namespace

Features::Features(const Machine& machine, LLVMModuleRef module) : machine_(machine) {
  if (!machine.is_x86()) {
    if (has_feature(machine, "dotprod")) names_.emplace_back("dotprod");
    return;
  }
  const bool uses_tiles = LLVMGetNamedFunction(module, "llvm.x86.ldtilecfg") != nullptr;
  for (const Feature& feature : x86_features)
    if (has_feature(machine, feature.name) && (uses_tiles || !feature.name.starts_with("amx")))
      names_.push_back(feature.name);
}

bool Features::has(std::string_view name) const { return std::ranges::count(names_, name) > 0; }

void Features::grant(LLVMModuleRef module) const {
  const std::string list = fmt::format("+{}{}", fmt::join(names_, ",+"), has("avx512f") ? ",+evex512" : "");
  for (LLVMValueRef function = LLVMGetFirstFunction(module); function != nullptr;
       function = LLVMGetNextFunction(function)) {
    if (LLVMIsDeclaration(function) != 0) continue;
    LLVMAddTargetDependentFunctionAttr(function, "tune-cpu", machine_.cpu.c_str());
    if (!names_.empty()) LLVMAddTargetDependentFunctionAttr(function, "target-features", list.c_str());
  }
}

Reg Features::test_x86(const Emitter& out) const {
  std::map<CpuidQuery, int64_t> wanted;
  int64_t state = 0;
  for (const Feature& feature : x86_features) {
    if (!has(feature.name)) continue;
    wanted[feature.query] |= int64_t{1} << feature.bit;
    state |= feature.state;
  }
  if (state != 0) wanted[saves_state.query] |= int64_t{1} << saves_state.bit;

  const Variable passes = out.variable(out.truth(true));
  const auto then = [&](const std::function<Reg()>& next) { out.when(passes.get(), [&] { passes.set(next()); }); };
  // Past the last leaf that it has, a processor answers for another.
  if (!wanted.empty()) then([&] { return ask(out, {0, 0, eax}) >= wanted.rbegin()->first.leaf; });
  for (const auto& each : wanted) then([&] { return has_bits(ask(out, each.first), each.second); });
  if (state != 0)
    then([&] {
      return has_bits(assemble(out, "xgetbv", "={ax},{cx},~{rdx}", {out.type_of(i32)}, {out.constant(0, i32)}), state);
    });
  if (has("amx-tile") && machine_.triple.find("-linux") != std::string::npos) then([&] { return request_tiles(out); });
  return passes.get();
}

// Asking takes microseconds, so the program remembers a yes.
Reg Features::test(const Emitter& out) const {
  if (names_.empty()) return out.truth(true);
  const Reg memory = out.reg(LLVMAddGlobal(LLVMGetGlobalParent(out.function()), out.type_of(i64), "cpu_suits"));
  LLVMSetInitializer(memory, out.number(0));
  LLVMSetLinkage(memory, LLVMInternalLinkage);
  const Reg remembered = out.load(memory, i64);
  LLVMSetOrdering(remembered, LLVMAtomicOrderingAcquire);
  const Variable passes = out.variable(equal(remembered, 1));
  out.when(!passes.get(), [&] {
    passes.set(machine_.is_x86() ? test_x86(out) : has_arm_dot_product(out));
    out.when(passes.get(), [&] {
      LLVMBuildAtomicRMW(out.builder(), LLVMAtomicRMWBinOpXchg, memory, out.number(1), LLVMAtomicOrderingRelease, 0);
    });
  });
  return passes.get();
}

Machine baseline_of(Machine machine) {
  machine.cpu = machine.is_x86() ? "x86-64" : "generic";
  machine.features.clear();
  return machine;
}

}  // namespace tegula::cpu
