// The shape of the code that the cpu back end generates, for processors that the host need not be.

#include <gmock/gmock.h>

#include <sstream>

#include "backends/cpu/cpu.hpp"
#include "ir/text.hpp"

namespace tegula {
namespace {

constexpr std::string_view product = R"(
    kernel "k" (%a: view<f32[6, 256]> in dense, %b: view<f32[256, 64]> in dense, %c: mut view<f32[6, 64]> out dense) {
      phase () {
        %zero = constant [0] : i64
        %end = constant [256] : i64
        %step = constant [32] : i64
        %pad = constant [0] : f32
        %zeros = constant [0] : f32[6, 64]
        %sum = loop %zero, %end, %step, %zeros [0] : f32[6, 64] (%k: i64, %before: f32[6, 64]) {
          %left = load %a, %zero, %k, %pad : f32[6, 32]
          %right = load %b, %k, %zero, %pad : f32[32, 64]
          %after = mma %left, %right, %before : f32[6, 64]
          yield %after
        }
        %result = gelu %sum : f32[6, 64]
        store %c, %zero, %zero, %result
        yield
      }
      yield
    })";

struct Processor {
  cpu::Options options;
  std::string multiply_add, vector, stack;
  int sums;
};

// The lines of the basic block that has the most multiply-adds, in the microkernel.
std::vector<std::string> hottest_block(const std::string& assembly, const std::string& multiply_add) {
  std::istringstream lines(assembly.substr(assembly.find("\nmma_")));
  std::vector<std::string> best, block;
  const auto weight = [&](const std::vector<std::string>& candidate) {
    return std::ranges::count_if(candidate,
                                 [&](const std::string& line) { return line.find(multiply_add) != line.npos; });
  };
  for (std::string line; std::getline(lines, line); block.push_back(line)) {
    if (line.find(':') == line.npos && !line.starts_with("\tj") && !line.starts_with("\tb.")) continue;
    if (weight(block) > weight(best)) best = block;
    block.clear();
  }
  return best;
}

TEST(CpuCode, TheMicrokernelKeepsItsSumsInRegisters) {
  const Processor processors[] = {{{"x86_64-linux-gnu", "haswell"}, "vfmadd", "%ymm", "%rsp", 12},
                                  {{"x86_64-linux-gnu", "skylake-avx512"}, "vfmadd", "%zmm", "%rsp", 24},
                                  {{"aarch64-linux-gnu", "neoverse-n1"}, "fmla", ".4s", "[sp", 24}};
  for (const auto& [options, multiply_add, vector, stack, sums] : processors) {
    SCOPED_TRACE(options.cpu);
    const std::string assembly = cpu::emit_assembly(ir::parse(product, "product.tile"), options);
    const std::vector<std::string> block = hottest_block(assembly, multiply_add);
    using namespace ::testing;
    EXPECT_THAT(block, Contains(AllOf(HasSubstr(multiply_add), HasSubstr(vector))).Times(Ge(sums)));
    EXPECT_THAT(block, Each(Not(HasSubstr(stack))));
    EXPECT_THAT(assembly, Not(HasSubstr("erf")));
  }
}

std::string packed_product(const std::string& a, const std::string& b, const std::string& sums, int panel) {
  return fmt::format(R"(
    kernel "k" (%a: view<{0}[32, 256]> in dense, %b: view<{1}[256, 64]> in panels {3}, %c: mut view<{2}[32, 64]> out dense) {{
      phase () {{
        %zero = constant [0] : i64
        %a_pad = constant [0] : {0}
        %b_pad = constant [0] : {1}
        %zeros = constant [0] : {2}[32, 64]
        %left = load %a, %zero, %zero, %a_pad : {0}[32, 256]
        %right = load %b, %zero, %zero, %b_pad : {1}[256, 64]
        %sum = mma %left, %right, %zeros : {2}[32, 64]
        store %c, %zero, %zero, %sum
        yield
      }}
      yield
    }})",
                     a, b, sums, panel);
}

TEST(CpuCode, NarrowProductsUseTheProcessorsInstructions) {
  struct Product {
    std::string cpu, a, b;
    int panel;
    std::string instruction;
    int count;
  };
  const Product products[] = {
      {"haswell", "u8", "i8", 16, "vpmaddubsw", 10},        {"skylake-avx512", "u8", "i8", 64, "vpmaddubsw", 24},
      {"alderlake", "u8", "i8", 16, "{vex}\tvpdpbusd", 12}, {"cascadelake", "u8", "i8", 64, "vpdpbusd", 24},
      {"znver4", "i8", "i8", 64, "vpdpbusd", 24},           {"znver4", "bf16", "bf16", 64, "vdpbf16ps", 24},
      {"haswell", "bf16", "bf16", 16, "vfmadd", 24},        {"sapphirerapids", "u8", "i8", 64, "tdpbusd", 4},
      {"sapphirerapids", "i8", "u8", 64, "tdpbsud", 4},     {"sapphirerapids", "bf16", "bf16", 64, "tdpbf16ps", 4},
      {"neoverse-n1", "u8", "i8", 16, "sdot", 24}};
  for (const auto& [cpu, a, b, panel, instruction, count] : products) {
    SCOPED_TRACE(fmt::format("{} by {} on {}", a, b, cpu));
    const bool is_arm = instruction == "sdot";
    const std::string text = packed_product(a, b, a == "bf16" ? "f32" : "i32", panel);
    const std::string assembly =
        cpu::emit_assembly(ir::parse(text, "product.tile"), {is_arm ? "aarch64-linux-gnu" : "x86_64-linux-gnu", cpu});
    const std::vector<std::string> block = hottest_block(assembly, instruction);
    using namespace ::testing;
    EXPECT_THAT(block, Contains(HasSubstr(instruction)).Times(Ge(count)));
    EXPECT_THAT(block, Each(Not(AllOf(HasSubstr(is_arm ? "[sp" : "%rsp"), HasSubstr(is_arm ? "q" : "mm")))));
    for (const char* around : {"ldtilecfg", "tilezero", "tileloadd", "tilestored", "tilerelease"})
      EXPECT_EQ(assembly.find(around) != std::string::npos, instruction.starts_with("tdp")) << around;
  }
}

}  // namespace
}  // namespace tegula
