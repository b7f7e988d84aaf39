// What the passes for scratchpad devices make of IR. The fuzzer has the simulator judge whole kernels.

#include <gmock/gmock.h>

#include "ir/text.hpp"
#include "ir/verifier.hpp"
#include "passes/passes.hpp"
#include "passes/scratchpad.hpp"
#include "support/failures.hpp"

namespace tegula {
namespace {

using namespace ir;
using ::testing::ElementsAre;

// `phase` is what stands between that word and the region.
Module scratchpad_kernel(std::string_view ops, std::string_view phase = "()") {
  return parse(fmt::format(R"(
      kernel "k" (%x: view<f32[?]> in dense, %y: mut view<f32[?]> in_out dense, %n: i64) {{
        phase {} {{
          %zero = constant [0] : i64
          %one = constant [1] : i64
          %eight = constant [8] : i64
          %pad = constant [0] : f32
          {}
          yield
        }}
        yield
      }})",
                           phase, ops),
               "test.tile");
}

std::string text_after(const std::vector<std::string_view>& names, Module module) {
  passes::run(module, names);
  verify(module);
  return print(module, Style::canonical);
}

// The ops that move or order something, with the regions that hold them.
std::string outline_of(const Block& block) {
  std::string text;
  for (const auto& op : block.ops) {
    if (op->info().effect == Effect::none || op->code == Opcode::scratch) continue;
    text += text.empty() ? "" : " ";
    text +=
        op->code == Opcode::copy ? memory_of(op->operands[0])->op != nullptr ? "copy-in" : "copy-out" : op->info().name;
    if (!op->regions.empty()) text += "(" + outline_of(op->region()) + ")";
  }
  return text;
}

std::string outline_after(const std::vector<std::string_view>& names, Module module) {
  passes::run(module, names);
  verify(module);
  return outline_of(*module.kernel.body);
}

// In steps of 8.
std::string pipelined(std::string_view body, int stages = 0, std::string_view phase = "()") {
  const std::string loop = fmt::format("loop %zero, %n, %eight [{}] (%i: i64) {{\n{}\nyield\n}}", stages, body);
  return outline_after({"pipeline-loops"}, scratchpad_kernel(loop, phase));
}

// Of the scratches, in their order.
std::vector<int64_t> addresses_in(std::string_view ops, const passes::Scratchpad& device = {},
                                  std::string_view phase = "()") {
  Module module = scratchpad_kernel(ops, phase);
  passes::require_fit(passes::place_buffers(module, device), device);
  verify(module);
  std::vector<int64_t> addresses;
  walk(*module.kernel.body, [&](const Op& op) {
    if (op.code == Opcode::scratch) addresses.push_back(op.attributes.at(1));
  });
  return addresses;
}

TEST(StageTiles, MovesTilesThroughScratchesAndLeavesScalars) {
  EXPECT_EQ(text_after({"stage-tiles", "simplify"}, scratchpad_kernel(R"(
      prefetch %x, %n [8]
      %tile = load %x, %n, %pad : f32[8]
      %scalar = load %x, %n, %pad : f32
      store %y, %zero, %tile
      store %y, %n, %scalar)")),
            text_after({"simplify"}, scratchpad_kernel(R"(
      %in = scratch [3] "load of tile f32[8]" : mut view<f32[8]>
      %from = slice %x, %n, %eight [1] : view<f32[?]>
      %loaded = copy %in, %from, %pad : i64
      wait %loaded
      %tile = load %in, %zero, %pad : f32[8]
      %scalar = load %x, %n, %pad : f32
      %out = scratch [3] "store of tile f32[8]" : mut view<f32[8]>
      store %out, %zero, %tile
      %to = slice %y, %zero, %eight [1] : mut view<f32[?]>
      %stored = copy %to, %out, %pad : i64
      wait %stored
      store %y, %n, %scalar)")));
}

TEST(StageTiles, GathersWhereACopyMightStartMisaligned) {
  const auto load_at = [](std::string_view multiple) {
    return outline_after({"stage-tiles"}, scratchpad_kernel(fmt::format(R"(
        %shared = scratch [2] : mut view<f32[64]>
        %multiple = constant [{}] : i64
        %at = mul %n, %multiple : i64
        %tile = load %shared, %at, %pad : f32[8])",
                                                                        multiple)));
  };
  EXPECT_EQ(load_at("16"), "phase(copy-in wait load)");
  EXPECT_EQ(load_at("8"), "phase(gather)");
}

constexpr std::string_view x_to_y = "%tile = load %x, %i, %pad : f32[8]\nstore %y, %i, %tile";

TEST(PipelineLoops, StartsLoadsAheadAndLetsStoresEndLate) {
  EXPECT_EQ(pipelined(x_to_y, 1), "phase(loop(load store))");
  EXPECT_EQ(pipelined(x_to_y), "phase(branch(copy-in) loop(branch(copy-in) wait wait load store copy-out) wait)");
  EXPECT_EQ(pipelined(x_to_y, 3),
            "phase(branch(copy-in) branch(copy-in) loop(branch(copy-in) wait wait load store copy-out) wait)");
}

TEST(PipelineLoops, UpdatesInPlaceOnlyIfTripsAreApart) {
  const auto update = [](std::string_view position, int width) {
    return pipelined(
        fmt::format("%at = {} : i64\n%tile = load %y, %at, %pad : f32[{}]\nstore %y, %at, %tile", position, width));
  };
  EXPECT_EQ(update("add %n, %i", 8), pipelined(x_to_y));
  EXPECT_EQ(update("mul %i, %eight", 64), pipelined(x_to_y));
  EXPECT_EQ(update("add %n, %i", 9), "phase(loop(load store))");
  EXPECT_EQ(update("mul %i, %n", 8), "phase(loop(load store))");
  EXPECT_EQ(update("sub %i, %i", 8), "phase(loop(load store))");
}

TEST(PipelineLoops, LeavesALoadThatNeedsItsOwnTrip) {
  EXPECT_EQ(pipelined("%tile = iota [0] : i64[8]\n%cast = cast %tile : f32[8]\nstore %y, %i, %cast\n"
                      "%back = load %y, %i, %pad : f32[8]"),
            "phase(loop(store load))");
  EXPECT_EQ(pipelined("%found = load %x, %i, %pad : f32\n%at = cast %found : i64\n%tile = load %x, %at, %pad : f32[8]"),
            "phase(loop(load load))");
}

TEST(PipelineLoops, TakesOnlyLoadsOfUnwrittenMemoryAcrossABarrier) {
  EXPECT_EQ(pipelined(fmt::format("{}\nbarrier [0]", x_to_y), 0, "%n [1, 4] (%t: i64)"),
            "phase(branch(copy-in) loop(branch(copy-in) wait load store barrier) wait)");
}

TEST(DistributeTasks, MakesALoopOfTasksUnlessTheyAreAGang) {
  const auto distributed = [](std::string_view phase) {
    return outline_after({"distribute-tasks", "pipeline-loops"}, scratchpad_kernel(x_to_y, phase));
  };
  EXPECT_EQ(distributed("%n (%i: i64)"),
            "phase(branch(task copy-in) loop(branch(task copy-in) wait task wait load store copy-out) wait)");
  EXPECT_EQ(distributed("%n [1, 4] (%i: i64)"), "phase(load store)");
}

std::string two_copies(std::string_view between, int space = 3) {
  return fmt::format(R"(
      %a = scratch [{0}] : mut view<f32[10]>
      %first = copy %a, %x, %pad : i64
      {1}
      %b = scratch [{0}] : mut view<f32[10]>
      %second = copy %b, %x, %pad : i64
      wait %second)",
                     space, between);
}

TEST(PlaceBuffers, ReusesBytesOnlyOnceACopyIsSureToBeComplete) {
  EXPECT_THAT(addresses_in(two_copies("wait %first")), ElementsAre(0, 0));
  EXPECT_THAT(addresses_in(two_copies("")), ElementsAre(0, 64));
  EXPECT_THAT(addresses_in(two_copies("loop %zero, %n, %one [0] (%i: i64) {\nwait %first\nyield\n}")),
              ElementsAre(0, 64));
  EXPECT_THAT(addresses_in(two_copies("%later = async %first : i64 () {\nyield %zero\n}\nwait %later")),
              ElementsAre(0, 0));
}

TEST(PlaceBuffers, NeverReusesWhatAGangShares) {
  EXPECT_THAT(addresses_in(two_copies("wait %first", 2), {}, "%n [1, 4] (%t: i64)"), ElementsAre(0, 64));
}

TEST(PlaceBuffers, GoesAroundHandAddresses) {
  constexpr std::string_view ops = R"(
      %a = scratch [3, 64] : mut view<f32[16]>
      %b = scratch [3] : mut view<f32[32]>
      %c = scratch [3] : mut view<f32[8]>
      %first = copy %b, %a, %pad : i64
      %second = copy %c, %a, %pad : i64)";
  EXPECT_THAT(addresses_in(ops), ElementsAre(64, 128, 0));
  EXPECT_THAT(addresses_in(ops, {.ignores_addresses = true}), ElementsAre(128, 0, 192));
}

TEST(PlaceBuffers, NamesAMemoryThatIsNotThere) {
  EXPECT_THAT([] { addresses_in(two_copies("", 4), {.capacities = {}}); },
              testing::fails_with(ErrorKind::device, "the device has no weight memory"));
  EXPECT_THAT([] { addresses_in(two_copies("", 2), {.cluster_needs_gang = true}); },
              testing::fails_with(ErrorKind::device, "no cluster memory outside a tg::Gang"));
}

}  // namespace
}  // namespace tegula
