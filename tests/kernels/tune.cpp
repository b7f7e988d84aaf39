#include "tegula/tune.hpp"

#include "support/devices.hpp"
#include "support/failures.hpp"
#include "support/scoped_variable.hpp"
#include "support/temporary_folder.hpp"

namespace tegula::testing {
namespace {

using ::testing::ElementsAre, ::testing::FieldsAre, ::testing::Gt, ::testing::HasSubstr, ::testing::IsEmpty;

const auto is_right = FieldsAre(Gt(0), "");
auto is_rejected(const std::string& why) { return FieldsAre(0, HasSubstr(why)); }

Kernel scale(std::int64_t size, float factor = 2) {
  return {"scale " + std::to_string(size), [=](In x, Out y) {
            for (auto [i] : tiles(y, {size})) store(y, {i}, factor * load(x, {i}, {size}));
          }};
}

class Tune : public DeviceTest {
 protected:
  const TemporaryFolder folder;
  const ScopedVariable setting{"TEGULA_TUNING_FILE", (folder / "tuning.json").c_str()};
  const Device& device = queue.device();
  const Buffer x = counting({100}), y{{100}, f32};
};

std::vector<DeviceChoice> two_kinds() { return {{"cpu", "cpu", {.threads = 2}}, {"rcar_v3h", "sim:rcar-v3h"}}; }
TEGULA_RUN_ON(Tune, two_kinds);

TEST_P(Tune, TheLeastTimeWinsAndIsRecorded) {
  const std::vector candidates = {scale(1), scale(32), scale(4)};
  const Tuning tuning = tune(device, candidates, x, y);
  ASSERT_THAT(tuning.trials, ElementsAre(is_right, is_right, is_right));
  for (const Tuning::Trial& trial : tuning.trials)
    EXPECT_LE(tuning.trials[tuning.winner].milliseconds, trial.milliseconds);
  EXPECT_THAT(tuning.reference, HasSubstr("\"scale 1\" on interp"));
  EXPECT_THAT(numbers_of(y), ::testing::Each(0));
  EXPECT_THAT(folder.read("tuning.json"), HasSubstr("\"winner\":[[" + std::to_string(tuning.winner) + "]]"));
  EXPECT_THAT(tune(device, candidates, x, y), FieldsAre(tuning.winner, IsEmpty(), ""));
  if (is_simulated()) {
    EXPECT_DOUBLE_EQ(tuning.trials[1].milliseconds, queue.submit(candidates[1], x, y).elapsed_ms());
  }
}

TEST_P(Tune, OtherCodeOrShapesAreTunedAgain) {
  tune(device, {scale(8), scale(32)}, x, y);
  EXPECT_THAT(tune(device, {scale(8), scale(32, 3)}, x, y).trials, ElementsAre(is_right, is_rejected("expected")));
  EXPECT_EQ(tune(device, {scale(8), scale(32)}, x, y.slice({0}, {50})).trials.size(), 2);
}

TEST_P(Tune, WrongAndFailingCandidatesAreRejected) {
  queue.submit(scale(8), x, y);  // the right answer is there already, and must not help
  const Kernel lazy("lazy", [](In in, Out out) { store(out, {0}, 2 * load(in, {0}, {99})); });
  const Kernel spoiler("spoiler", [](InOut in, Out out) {
    store(out, {0}, 2 * load(in, {0}, {100}));
    store(in, {7}, zeros({1}, f32));
  });
  const Kernel faulty("faulty", [](In in, Out) { check(in(0) < 0, "not negative"); });
  const Kernel picky("picky", [](In in, Out) { require(in.extent(0) % 64 == 0, "whole tiles"); });
  const Tuning tuning = tune(device, {scale(8), scale(8, 3), lazy, spoiler, faulty, picky}, x, y);
  EXPECT_THAT(
      tuning.trials,
      ElementsAre(is_right, is_rejected("argument 2 has 3"), is_rejected(is_simulated() ? "unwritten" : "at [99]"),
                  is_rejected("argument 1 has 0"), is_rejected("not negative"), is_rejected("whole tiles")));
  EXPECT_EQ(tuning.winner, 0);
  EXPECT_EQ(numbers_of(x), numbers_of(counting({100})));
}

TEST_P(Tune, RoundingIsNoFault) {
  EXPECT_THAT(tune(device, {scale(8), scale(8, 2.00001f), scale(8, 2.01f)}, x, y).trials,
              ElementsAre(is_right, is_right, is_rejected("expected")));
}

TEST_P(Tune, EveryRunStartsFromTheCallersValues) {
  const Kernel add("add", [](InOut sums, Scalar step) {
    check(sums(0) == 1, "fresh values");
    store(sums, {0}, load(sums, {0}, {100}) + step);
  });
  EXPECT_THAT(tune(device, {add, add}, x, 0.5f).trials, ElementsAre(is_right, is_right));
  EXPECT_EQ(numbers_of(x), numbers_of(counting({100})));
}

TEST_P(Tune, OverlapsAndStridesAreKept) {
  const Kernel at_once("at once", [](In in, Out out) { store(out, {0}, load(in, {0}, {4})); });
  const Kernel in_turn("in turn", [](In in, Out out) {
    for (auto i : range(4)) store(out, {i}, in(i));
  });
  std::vector<float> memory = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10};
  const Buffer from = Buffer::wrap(&memory[9], {4}, {-2}), to = Buffer::wrap(&memory[7], {4}, {-2});
  EXPECT_THAT(tune(device, {at_once, in_turn}, from, to).trials, ElementsAre(is_right, is_rejected("has 10")));
  EXPECT_THAT(memory, ElementsAre(1, 2, 3, 4, 5, 6, 7, 8, 9, 10));
}

TEST_P(Tune, TakesPackedChipAndEmptyBuffersAndLists) {
  const auto product = [](float start) {
    return Kernel("product", [=](In a, In b, Args outputs) {
      store(outputs[1], {0, 0}, mma(load_all(a), load_all(b), full({3, 70}, start, f32)));
    });
  };
  const std::vector<Buffer> outputs = {{{0}, f32}, {{3, 70}, f32, device, Chip::preferred}};
  EXPECT_THAT(
      tune(device, {product(0), product(100)}, counting({3, 5}), pack(counting({5, 70}), device), outputs).trials,
      ElementsAre(is_right, is_rejected("buffer 2 of argument 3")));
}

TEST_P(Tune, LargeWorkIsCheckedOnTheDevice) {
  const Tuning tuning = tune(device, {scale(512), scale(512, 3)}, counting({600'000}), Buffer({600'000}, f32));
  EXPECT_THAT(tuning.trials, ElementsAre(is_right, is_rejected("expected")));
  EXPECT_THAT(tuning.reference, HasSubstr("on " + device.name()));
}

TEST_P(Tune, WithNoRightCandidateItThrowsAndRecordsNothing) {
  EXPECT_THAT([&] { tune(device, {}, x, y); }, fails_with(ErrorKind::argument, "at least one candidate"));
  EXPECT_THAT([&] { tune(device, {scale(8)}, x); }, fails_with(ErrorKind::argument, "takes 2 arguments, got 1"));
  const Kernel fickle("fickle",
                      [](Out out) { store(out, {0}, full({100}, target().kind == DeviceKind::interp ? 1 : 0, f32)); });
  EXPECT_THAT([&] { tune(device, {fickle}, y); }, fails_with(ErrorKind::fault, "\"fickle\": argument 1 has 0"));
  EXPECT_TRUE(std::filesystem::is_empty(folder.path()));
}

}  // namespace
}  // namespace tegula::testing
