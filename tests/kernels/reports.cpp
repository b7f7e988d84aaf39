// Prints, checks, aborts, exits and dumps.

#include <cstring>

#include "support/devices.hpp"
#include "support/failures.hpp"
#include "support/scoped_variable.hpp"
#include "support/temporary_folder.hpp"

namespace {

using namespace tg::testing;
using testing::HasSubstr;
using tg::In;

TEGULA_DEVICE_SUITE(Reports);

std::vector<std::string> lines_of(const std::string& text) {
  std::vector<std::string> lines;
  std::istringstream stream(text);
  for (std::string line; std::getline(stream, line);) lines.push_back(line);
  return lines;
}

TEST_P(Reports, PrintWritesLinesInProgramOrder) {
  testing::internal::CaptureStdout();
  run(
      [](In x) {
        for (auto i : tg::range(2)) tg::print("row {} is {}, 100%s", i, tg::load(x, {i, 0}, {2}));
        tg::print(load_all(x) > 2);
      },
      counting({2, 2}, tg::i16));
  EXPECT_EQ(
      testing::internal::GetCapturedStdout(),
      "[task 0] row 0 is [1, 2], 100%s\n[task 0] row 1 is [3, 4], 100%s\n[task 0] [[false, false], [true, true]]\n");
}

TEST_P(Reports, PrintFormatsElementsAndNamesTheTask) {
  testing::internal::CaptureStdout();
  run(
      [](In x) {
        for (auto [i] : tg::tiles(x, {2})) tg::print("{{{:02x}}} {:.2f}", 8 * i, tg::load(x, {i}, {2}) / 3);
      },
      counting({5}));
  EXPECT_THAT(lines_of(testing::internal::GetCapturedStdout()),
              testing::UnorderedElementsAre("[task 0] {00} [0.33, 0.67]", "[task 1] {10} [1.00, 1.33]",
                                            "[task 2] {20} [1.67, 0.00]"));
}

TEST_P(Reports, CheckFailsWhoeverWaits) {
  const int line = __LINE__ + 2;
  const tg::Kernel small("small", [](In x) {
    for (auto [i] : tg::tiles(x, {20})) tg::check(tg::load(x, {i}, {20}) < 50, "x must stay below 50");
  });
  queue.submit(small, counting({49})).wait();
  const tg::Event failing = queue.submit(small, counting({50}));
  EXPECT_THAT([&] { failing.wait(); }, throws_at(tg::ErrorKind::fault, line, "task 2: x must stay below 50"));
}

TEST_P(Reports, CheckShowsItsValues) {
  const int line = __LINE__ + 2;
  const tg::Kernel small("small", [](In x) {
    for (auto [i] : tg::tiles(x, {2})) tg::check(tg::load(x, {i}, {2}) < 6, "got {}", tg::load(x, {i}, {2}));
  });
  queue.submit(small, counting({5})).wait();
  EXPECT_THAT([&] { queue.submit(small, counting({6})).wait(); },
              throws_at(tg::ErrorKind::fault, line, "failed a check in task 2: got [5, 6]"));
}

TEST_P(Reports, AbortEndsTheKernel) {
  const int line = __LINE__ + 2;
  const tg::Kernel picky("picky", [](In x) {
    for (auto [i] : tg::tasks({4})) tg::when(x(i) == 4, [&, at = i] { tg::abort("element {} is {}", at, x(at)); });
    tg::print("a later phase");
  });
  testing::internal::CaptureStdout();
  EXPECT_THAT([&] { queue.submit(picky, counting({4})).wait(); },
              throws_at(tg::ErrorKind::fault, line, "kernel \"picky\" aborted in task 3: element 3 is 4"));
  EXPECT_EQ(testing::internal::GetCapturedStdout(), "");
}

TEST_P(Reports, ExitHandsOverItsStatus) {
  const int line = __LINE__ + 2;
  const tg::Kernel leaving("leaving", [](In x) {
    for (auto [i] : tg::tasks({3})) tg::when(i == 1, [&] { tg::exit(x(2) - 10); });
  });
  EXPECT_THAT(
      [&] { queue.submit(leaving, counting({3}, tg::i32)).wait(); },
      testing::Throws<tg::Error>(testing::AllOf(
          testing::Property(&tg::Error::status, testing::Optional(-7)), testing::Property(&tg::Error::line, line),
          testing::Property(&tg::Error::what, HasSubstr("exited with status -7 in task 1")))));
}

void dump_rows(In x) {
  for (auto [i] : tg::tasks({2})) {
    const tg::Scratch near({1, 3}, tg::f32);
    tg::copy(near, x.slice({i, 0}, {1, 3}));
    tg::dump("near", near);
    for (auto k : tg::range(2)) tg::dump("row", tg::load(x, {i, 0}, {3}) * tg::cast(k + 1, tg::f32));
  }
}

TEST_P(Reports, DumpWritesAFileEachTime) {
  const TemporaryFolder folder;
  const ScopedVariable variable("TEGULA_DUMP_DIR", folder.path().c_str());
  run([](In x) { dump_rows(x); }, counting({2, 3}));
  const auto expect = [&](const std::string& name, const char* shape, const std::vector<float>& expected) {
    const std::string bytes = folder.read(name);
    ASSERT_EQ(bytes.size() % 64, 12) << name;
    EXPECT_THAT(bytes, testing::AllOf(testing::StartsWith("\x93NUMPY"), HasSubstr("'<f4'"), HasSubstr(shape)));
    std::vector<float> values(3);
    std::memcpy(values.data(), &bytes[bytes.size() - 12], 12);
    EXPECT_EQ(values, expected) << name;
  };
  expect("near_task1_0.npy", "(1, 3", {4, 5, 6});
  expect("row_task0_0.npy", "(3,", {1, 2, 3});
  expect("row_task1_1.npy", "(3,", {8, 10, 12});
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 6);
}

TEST_P(Reports, DumpIsNothingWithoutTheVariable) {
  const ScopedVariable variable("TEGULA_DUMP_DIR", nullptr);
  run([](In x) { dump_rows(x); }, counting({2, 3}));
  EXPECT_FALSE(std::filesystem::exists("row_task0_0.npy"));
}

}  // namespace
