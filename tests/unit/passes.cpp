// What the passes that lower and simplify guarantee. The fuzzer checks that they keep whole kernels' results.

#include "passes/passes.hpp"

#include <gmock/gmock.h>

#include <map>
#include <random>

#include "ir/scalar.hpp"
#include "ir/text.hpp"
#include "ir/verifier.hpp"
#include "passes/simplifying_builder.hpp"

namespace tegula {
namespace {

using namespace ir;

Module kernel_of(std::string_view parameters, std::string_view ops) {
  return parse(fmt::format("kernel \"k\" ({}) {{\nphase () {{\n{}\nyield\n}}\nyield\n}}", parameters, ops),
               "test.tile");
}

// The names of the ops in the phase, once the passes have run.
std::string ops_after(std::vector<std::string_view> names, std::string_view parameters, std::string_view ops) {
  Module module = kernel_of(parameters, ops);
  passes::run(module, names);
  verify(module);
  std::string text;
  walk(*module.kernel.body, [&](const Op& op) {
    if (op.code == Opcode::phase || op.code == Opcode::constant) return;
    if (op.code != Opcode::yield) text += fmt::format("{} ", op.info().name);
    else if (op.block->outer() != nullptr && op.block->parent->code != Opcode::phase) text += "end ";
  });
  return text;
}

TEST(Simplify, ComputesBeforeBroadcastingAndOnlyOnce) {
  EXPECT_EQ(ops_after({"simplify"}, "%a: f32", R"(
      %wide = broadcast %a : f32[8]
      %one = sqrt %wide : f32[8]
      %two = sqrt %wide : f32[8]
      %sum = add %one, %two : f32[8]
      print %sum [0] "")"),
            "sqrt add broadcast print ");
}

TEST(FinishAsync, ASmallCopyIsOneLoadAndOneStore) {
  EXPECT_EQ(ops_after({"finish-async", "simplify"}, "%x: view<f32[?]> in dense", R"(
      %zero = constant [0] : i64
      %pad = constant [0] : f32
      %slot = scratch [3] : mut view<f32[64]>
      %loaded = copy %slot, %x, %pad : i64
      %done, %first = async %loaded : i64, f32 () {
        %element = load %slot, %zero, %pad : f32
        yield %zero, %element
      }
      wait %done
      print %first [0] "")"),
            "scratch load store load print ");
}

TEST(Simplify, MovesScalarsOutOfLoopsAndDropsWhatIsCarriedInVain) {
  EXPECT_EQ(ops_after({"simplify"}, "%n: i64", R"(
      %zero = constant [0] : i64
      %one = constant [1] : i64
      %used, %unused = loop %zero, %n, %one, %zero, %zero [0] : i64, i64 (%i: i64, %a: i64, %b: i64) {
        %square = mul %n, %n : i64
        %next = add %a, %square : i64
        %wasted = bit_xor %b, %i : i64
        yield %next, %wasted
      }
      print %used [0] "")"),
            "mul loop add end print ");
}

TEST(LowerViews, ProvesBoundsFromPinnedExtents) {
  const auto loads_up_to = [](int end) {
    return ops_after({"lower-views", "simplify"}, "%x: view<f32[64]> in dense",
                     fmt::format(R"(
        %zero = constant [0] : i64
        %end = constant [{}] : i64
        %step = constant [16] : i64
        %pad = constant [0] : f32
        loop %zero, %end, %step [0] (%i: i64) {{
          %tile = load %x, %i, %pad : f32[16]
          print %tile [0] ""
          yield
        }})",
                                 end));
  };
  EXPECT_EQ(loads_up_to(64), "loop window read print end ");
  EXPECT_THAT(loads_up_to(65), ::testing::HasSubstr("min"));
}

TEST(LowerViews, ReadsPackedWeightsAsWindowsOnlyAtAPanel) {
  const auto load_at = [](int column) {
    return ops_after({"lower-views"}, "%w: view<f32[8, 64]> in panels 16",
                     fmt::format(R"(
        %row = constant [0] : i64
        %column = constant [{}] : i64
        %pad = constant [0] : f32
        %tile = load %w, %row, %column, %pad : f32[8, 32]
        print %tile [0] "")",
                                 column));
  };
  EXPECT_EQ(load_at(16), "window read reshape print ");
  EXPECT_THAT(load_at(8), ::testing::HasSubstr("read_at"));
}

TEST(HoistScalars, PutsBoundsBeforeTiles) {
  EXPECT_EQ(ops_after({"hoist-scalars"}, "%n: i64", R"(
      %tile = iota [0] : i64[8]
      %total = reduce_sum %tile [0] : i64
      %late = add %total, %n : i64
      %early = mul %n, %n : i64
      print %late, %early [0] "")"),
            "mul iota reduce_sum add print ");
}

Word value_of(const Value* value, std::map<const Value*, Word>& known) {
  if (const auto found = known.find(value); found != known.end()) return found->second;
  if (const std::optional<Word> word = uniform_constant(value)) return *word;
  std::vector<Word> operands;
  for (const Value* operand : value->op->operands) operands.push_back(value_of(operand, known));
  return known[value] = evaluate(value->op->code, value->op->operands.back()->dtype(), value->dtype(), operands);
}

// Builds random index arithmetic, and evaluates both what was asked for and what was built.
TEST(SimplifyingBuilder, KeepsValuesAndKnowsOnlyTrueFacts) {
  constexpr Opcode codes[] = {Opcode::add, Opcode::sub, Opcode::mul,     Opcode::div,    Opcode::rem, Opcode::min,
                              Opcode::max, Opcode::shl, Opcode::bit_and, Opcode::bit_or, Opcode::lt,  Opcode::le};
  const Word numbers[] = {0, 1, -1, 2, 3, 6, 16, -48, 100, int64_t{3} << 61, lowest(i64), highest(i64)};
  std::mt19937 random(1);
  const auto pick = [&](const auto& list) { return list[random() % std::size(list)]; };
  for (int round = 0; round < 3000; ++round) {
    Block block;
    passes::SimplifyingBuilder builder(block);
    std::map<const Value*, Word> known;
    Values values = {block.add_argument(Type::tile(i64)), block.add_argument(Type::tile(i64))};
    for (const Value* value : values) known[value] = pick(numbers);
    for (int step = 0; step < 30; ++step) {
      const Opcode code = pick(codes);
      const Values operands = {pick(values), random() % 2 == 0 ? pick(values) : builder.index(pick(numbers))};
      const Word words[] = {value_of(operands[0], known), value_of(operands[1], known)};
      Value* built = builder.op(code, operands);
      const Word expected = evaluate(code, i64, built->dtype(), words);
      ASSERT_EQ(value_of(built, known), expected) << info(code).name << " in round " << round;
      if (built->dtype() != i64) continue;
      const passes::Facts facts = builder.facts(built);
      ASSERT_TRUE(facts.least <= expected && expected <= facts.greatest) << info(code).name << " in round " << round;
      ASSERT_EQ(facts.divisor == 0 ? expected : expected % facts.divisor, 0)
          << info(code).name << " in round " << round;
      values.push_back(built);
    }
  }
}

}  // namespace
}  // namespace tegula
