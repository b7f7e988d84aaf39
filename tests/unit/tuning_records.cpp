#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <thread>

#include "base/internals.hpp"
#include "runtime/tuning/tuning.hpp"
#include "support/scoped_variable.hpp"
#include "support/temporary_folder.hpp"
#include "tegula/device.hpp"

namespace tegula::runtime {
namespace {

namespace fs = std::filesystem;
using ::testing::HasSubstr;
using testing::ScopedVariable;

TuningKey key_for(const std::string& kernel) {
  const Device device("interp");
  return {*detail::Internals::backend(device), 2, kernel};
}
Winner won(int64_t number) { return {{number}, {}}; }
std::optional<Winner> tuned(const std::string& kernel) { return runtime::tuned(key_for(kernel)); }
void keep_tuned(const std::string& kernel, int64_t number) { runtime::keep_tuned(key_for(kernel), won(number)); }

class TuningRecords : public ::testing::Test {
 protected:
  // Drops what is in memory, as a new process would.
  static void restart() {
    const ScopedVariable nowhere("TEGULA_TUNING_FILE", "");
    tuned("");
  }

  static std::string warnings_of(const std::function<void()>& action) {
    ::testing::internal::CaptureStderr();
    action();
    return ::testing::internal::GetCapturedStderr();
  }

  const testing::TemporaryFolder folder;
  const std::string name = "state/tuning.json";
  const ScopedVariable setting{"TEGULA_TUNING_FILE", (folder / name).c_str()};
};

TEST_F(TuningRecords, OutliveTheProcess) {
  EXPECT_EQ(tuned("a"), std::nullopt);
  EXPECT_TRUE(fs::is_empty(folder.path()));
  keep_tuned("a", 1);
  keep_tuned("b \"quoted\"\n", 2);
  keep_tuned("a", 3);
  EXPECT_EQ(tuned("a"), won(3));
  restart();
  EXPECT_EQ(tuned("a"), won(3));
  EXPECT_EQ(tuned("b \"quoted\"\n"), won(2));
}

TEST_F(TuningRecords, Version1IsReadOnceAndKeepsAllThatItHolds) {
  const TuningKey key = key_for("a");
  const auto old = [&] { return tuned_in_version_1(key, [] { return "work"; }); };
  folder.write(name, R"({"version": 1, "note": "mine", "records": {"interp )" + key.processor +
                         R"(, threads 2: work": "6x16"}})");
  EXPECT_EQ(old(), "6x16");
  keep_tuned("b", 4);
  restart();
  EXPECT_THAT(folder.read(name), ::testing::AllOf(HasSubstr("mine"), HasSubstr(R"("version": 2)")));
  EXPECT_EQ(tuned("b"), won(4));
  fs::remove(folder / name);
  EXPECT_EQ(old(), "6x16");
}

TEST_F(TuningRecords, ANewerOrDamagedFileIsNamedAndLeftAlone) {
  const std::pair<std::string, std::string> cases[] = {
      {R"({"version": 3, "records": {"a": "x"}})", "version 3"},
      {R"({"version": 2, "records": [{"key": {}, "winner": ["x"]}]})", "damaged"},
      {R"({"version": 1, "records": {"a": "x)", "damaged"},
      {R"({"version": 1, "records": {"a": 3}})", "damaged"},
      {R"({"version": "1", "records": {}})", "damaged"},
      {R"({"version": 1})", "damaged"},
      {"[1, 2]", "damaged"}};
  for (const auto& [text, reason] : cases) {
    restart();
    folder.write(name, text);
    const auto names_it = ::testing::AllOf(HasSubstr(folder / name), HasSubstr(reason));
    EXPECT_THAT(warnings_of([] { EXPECT_EQ(tuned("a"), std::nullopt); }), names_it);
    EXPECT_THAT(warnings_of([] { keep_tuned("a", 5); }), names_it);
    EXPECT_EQ(warnings_of([] { keep_tuned("b", 6); }), "");
    EXPECT_EQ(tuned("a"), won(5));
    EXPECT_EQ(folder.read(name), text);
  }
}

TEST_F(TuningRecords, APlaceThatCannotBeWrittenGivesAWarning) {
  folder.write("state", "a file, where the folder would be");
  EXPECT_THAT(warnings_of([] { keep_tuned("a", 4); }), HasSubstr("cannot save tuning records in " + folder / name));
  EXPECT_EQ(tuned("a"), won(4));
}

TEST_F(TuningRecords, ALinkToAnEmptyFileStaysALink) {
  folder.write("state/real.json", "");
  fs::create_symlink("real.json", folder / name);
  keep_tuned("a", 7);
  EXPECT_TRUE(fs::is_symlink(folder / name));
  EXPECT_THAT(folder.read("state/real.json"), HasSubstr("winner"));
}

TEST_F(TuningRecords, ProcessesAndThreadsLoseNothing) {
  constexpr int writers = 6, records = 10;
  const auto write = [](int writer) {
    for (int record = 0; record < records; ++record) keep_tuned(std::to_string(writer * records + record), 8);
  };
  std::vector<pid_t> children;
  for (int writer = 0; writer < writers / 2; ++writer) {
    if (children.emplace_back(fork()) != 0) continue;
    write(writer);
    _exit(0);
  }
  std::vector<std::jthread> threads;
  for (int writer = writers / 2; writer < writers; ++writer) threads.emplace_back(write, writer);
  threads.clear();
  for (const pid_t child : children) ASSERT_EQ(waitpid(child, nullptr, 0), child);
  restart();
  for (int key = 0; key < writers * records; ++key) EXPECT_EQ(tuned(std::to_string(key)), won(8)) << key;
}

TEST(TuningFile, IsInTheUsersStateFolder) {
  const ScopedVariable unset("TEGULA_TUNING_FILE", nullptr), home("HOME", "/home/ada");
  const ScopedVariable relative("XDG_STATE_HOME", "relative");
  EXPECT_EQ(tuning_file(), "/home/ada/.local/state/tegula/tuning.json");
  const ScopedVariable state("XDG_STATE_HOME", "/state");
  EXPECT_EQ(tuning_file(), "/state/tegula/tuning.json");
}

TEST_F(TuningRecords, KeysTellDevicesThreadCountsAndOperandsApart) {
  const auto key = [](int bits, int threads, int64_t stride) {
    const Device device("cpu", {.vector_bits = bits});
    TuningKey own(*detail::Internals::backend(device), threads, "work");
    own.operands.push_back({f32, {8}, {stride}});
    return own;
  };
  runtime::keep_tuned(key(128, 2, 1), won(1));
  restart();
  EXPECT_EQ(runtime::tuned(key(128, 2, 1)), won(1));
  for (const TuningKey& other : {key(256, 2, 1), key(128, 3, 1), key(128, 2, 2)})
    EXPECT_EQ(runtime::tuned(other), std::nullopt);
}

}  // namespace
}  // namespace tegula::runtime
