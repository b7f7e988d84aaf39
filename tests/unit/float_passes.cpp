// What contract, widen-halves and expand-maths guarantee. The fuzzer checks that they keep results.

#include <gmock/gmock.h>

#include "ir/text.hpp"
#include "ir/verifier.hpp"
#include "passes/passes.hpp"

namespace tegula {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

// A kernel that prints the %result of these ops.
ir::Module float_kernel(std::string_view type, std::string_view ops) {
  return ir::parse(fmt::format("kernel \"k\" (%a: {0}, %b: {0}, %c: {0}) {{\nphase () {{\n{1}\nprint %result [0] \"\"\n"
                               "yield\n}}\nyield\n}}",
                               type, ops),
                   "test.tile");
}

void expect_rewrite(void (*pass)(ir::Module&), std::string_view type, std::string_view before, std::string_view after) {
  ir::Module module = float_kernel(type, before);
  pass(module);
  EXPECT_EQ(ir::print(module, ir::Style::canonical), ir::print(float_kernel(type, after), ir::Style::canonical));
}

TEST(Contract, FusesAProductIntoItsOnlyUse) {
  expect_rewrite(passes::contract, "f32", "%p = mul %a, %b : f32\n%result = add %c, %p : f32",
                 "%result = fma %a, %b, %c : f32");
  expect_rewrite(passes::contract, "f32", "%p = mul %a, %b : f32\n%result = sub %p, %c : f32",
                 "%n = neg %c : f32\n%result = fma %a, %b, %n : f32");
  expect_rewrite(passes::contract, "f64", "%p = mul %a, %b : f64\n%result = sub %c, %p : f64",
                 "%n = neg %a : f64\n%result = fma %n, %b, %c : f64");
}

TEST(Contract, LeavesSharedProductsAndIntegers) {
  const std::string_view shared = "%p = mul %a, %b : f32\n%result = add %p, %p : f32";
  expect_rewrite(passes::contract, "f32", shared, shared);
  const std::string_view integers = "%p = mul %a, %b : i32\n%result = add %p, %c : i32";
  expect_rewrite(passes::contract, "i32", integers, integers);
}

TEST(WidenHalves, RoundsAfterEachOp) {
  expect_rewrite([](ir::Module& module) { passes::widen_halves(module); }, "f16",
                 "%root = sqrt %a : f16\n%result = cast %root : i32",
                 "%wide = cast %a : f32\n%root = sqrt %wide : f32\n%rounded = cast %root : f16\n"
                 "%again = cast %rounded : f32\n%result = cast %again : i32");
}

// The host evaluates a kernel's top level, which may hold no branch.
TEST(TopLevel, IsNeitherContractedNorGivenABranch) {
  ir::Module module = ir::parse(R"(kernel "k" (%a: f32) {
      %square = mul %a, %a : f32
      %angle = add %square, %a : f32
      %sine = sin %angle : f32
      yield
    })",
                                "test.tile");
  passes::contract(module);
  EXPECT_THAT(ir::print(module), Not(HasSubstr("fma")));
  passes::expand_maths(module);
  ir::verify(module);
  EXPECT_THAT(ir::print(module), Not(HasSubstr("= sin")));
}

}  // namespace
}  // namespace tegula
