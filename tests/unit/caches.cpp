#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <latch>
#include <sstream>
#include <thread>

#include "ir/text.hpp"
#include "runtime/launch/disk_cache.hpp"
#include "runtime/launch/kernel_cache.hpp"
#include "runtime/launch/program.hpp"
#include "support/failures.hpp"
#include "support/scoped_variable.hpp"

namespace tegula::runtime {
namespace {

namespace fs = std::filesystem;
using testing::ScopedVariable;

// Its "code" is the text that it compiled.
class TextBackend : public Backend {
 public:
  struct Text : Code {
    explicit Text(std::string_view binary) : text(binary) {}
    std::string text;
  };

  explicit TextBackend(std::string key = "text") : Backend("text", {}), key_(std::move(key)) {}

  std::string cache_key() const override { return key_; }
  std::string compile(const ir::Module& module) const override {
    while_compiling();
    return ir::print(module, ir::Style::canonical);
  }
  std::shared_ptr<const Code> load(std::string_view binary) const override { return std::make_shared<Text>(binary); }
  int64_t panel_width(DType /*type*/) const override { return 0; }
  void run(std::span<const Launch> /*launches*/, int /*threads*/) const override {}

  std::function<void()> while_compiling = [] {};

 private:
  std::string key_;
};

ir::Module module_for(int64_t number, const std::string& name = "k") {
  return ir::parse(fmt::format("kernel \"{}\" {{ %a = constant [{}] : i64\n yield }}", name, number), name);
}

class Caches : public ::testing::Test {
 protected:
  ~Caches() override { fs::remove_all(root); }

  static fs::path fresh_folder() {
    std::string pattern = fs::temp_directory_path() / "tegula-XXXXXX";
    return mkdtemp(pattern.data());
  }

  // Asks a new back end for the module, as a new process would.
  static bool compiles(int64_t number, const std::string& key = "text") {
    const TextBackend backend(key);
    const auto code = backend.cache().code_for(module_for(number));
    EXPECT_EQ(dynamic_cast<const TextBackend::Text&>(*code).text, ir::print(module_for(number), ir::Style::canonical));
    const DeviceStatistics counts = backend.cache().statistics();
    EXPECT_EQ(counts.kernels_compiled + counts.kernels_loaded, 1);
    return counts.kernels_compiled == 1;
  }

  std::vector<fs::path> entries() const { return {fs::directory_iterator(folder), {}}; }
  static std::string contents(const fs::path& file) {
    return (std::ostringstream() << std::ifstream(file).rdbuf()).str();
  }

  const fs::path root = fresh_folder();
  const fs::path folder = root / "nested" / "cache";
  const ScopedVariable setting{"TEGULA_CACHE_DIR", folder.c_str()};
};

TEST_F(Caches, KernelsThatDifferOnlyInNamesShareCode) {
  const TextBackend backend;
  const auto code = backend.cache().code_for(module_for(1, "one"));
  EXPECT_EQ(backend.cache().code_for(module_for(1, "other")), code);
  EXPECT_NE(backend.cache().code_for(module_for(2, "one")), code);
  EXPECT_EQ(backend.cache().statistics().kernels_compiled, 2);
}

TEST_F(Caches, AWarmDiskCompilesNothing) {
  EXPECT_TRUE(compiles(1));
  EXPECT_FALSE(compiles(1));
  EXPECT_TRUE(compiles(2));
  EXPECT_TRUE(compiles(1, "another processor"));
  EXPECT_EQ(entries().size(), 3);
  EXPECT_EQ(fs::status(folder).permissions(), fs::perms::owner_all);
  EXPECT_EQ(fs::status(folder.parent_path()).permissions(), fs::perms::owner_all);
  EXPECT_EQ(fs::status(entries()[0]).permissions(), fs::perms::owner_read | fs::perms::owner_write);
}

TEST_F(Caches, ADamagedOrCollidingEntryIsReplaced) {
  compiles(2);
  const std::string other = contents(entries()[0]);
  fs::remove(entries()[0]);
  compiles(1);
  const fs::path entry = entries()[0];
  const std::string good = contents(entry);
  std::vector<std::string> damaged = {other, good + '\0'};
  for (size_t at = 0; at < good.size(); ++at) {
    damaged.push_back(good.substr(0, at));
    damaged.emplace_back(good)[at] ^= 1;
  }
  for (const std::string& bytes : damaged) {
    std::ofstream(entry) << bytes;
    ASSERT_TRUE(compiles(1));
    ASSERT_EQ(contents(entry), good);
  }
}

TEST_F(Caches, WhatOthersCanWriteIsNotUsed) {
  compiles(1);
  const fs::path entry = entries()[0];
  for (const fs::perms open : {fs::perms::group_write, fs::perms::others_write}) {
    fs::permissions(entry, open, fs::perm_options::add);
    EXPECT_TRUE(compiles(1));
    EXPECT_FALSE(compiles(1));

    fs::permissions(folder, open, fs::perm_options::add);
    EXPECT_TRUE(compiles(1));
    EXPECT_TRUE(compiles(2));
    EXPECT_EQ(entries().size(), 1);
    fs::permissions(folder, fs::perms::owner_all);
  }
  fs::rename(entry, root / "elsewhere");
  fs::create_symlink(root / "elsewhere", entry);
  EXPECT_TRUE(compiles(1));
  EXPECT_FALSE(fs::is_symlink(entry));
}

TEST_F(Caches, WhatOthersOwnIsNotUsed) {
  compiles(1);
  if (chown(entries()[0].c_str(), geteuid() + 1, getegid()) != 0) GTEST_SKIP() << "only root can give a file away";
  EXPECT_TRUE(compiles(1));
  EXPECT_FALSE(compiles(1));
  ASSERT_EQ(chown(folder.c_str(), geteuid() + 1, getegid()), 0);
  EXPECT_TRUE(compiles(1));
}

// As in a container image that was built by root, and runs as another user.
TEST_F(Caches, WhatRootOwnsIsUsedThoughItIsReadOnly) {
  if (geteuid() != 0) GTEST_SKIP() << "only root can become another user";
  compiles(1);
  constexpr auto readable_by_all = static_cast<fs::perms>(0755);
  for (fs::path path = entries()[0]; path != root.parent_path(); path = path.parent_path())
    fs::permissions(path, readable_by_all);
  ASSERT_EQ(seteuid(1000), 0);
  EXPECT_FALSE(compiles(1));
  EXPECT_TRUE(compiles(2));
  ASSERT_EQ(seteuid(0), 0);
  EXPECT_EQ(entries().size(), 1);
}

TEST_F(Caches, NoUsableFolderIsNoError) {
  std::ofstream(root / "file") << "mine";
  for (const fs::path& path : {root / "file", root / "file" / "below", fs::path()}) {
    const ScopedVariable unusable("TEGULA_CACHE_DIR", path.c_str());
    EXPECT_TRUE(compiles(1));
    EXPECT_TRUE(compiles(1));
  }
  EXPECT_EQ(contents(root / "file"), "mine");
  EXPECT_TRUE(compiles(1, ""));
  EXPECT_FALSE(fs::exists(folder));
}

TEST_F(Caches, TheDefaultFolderFollowsXdg) {
  const ScopedVariable unset("TEGULA_CACHE_DIR", nullptr);
  const ScopedVariable home("HOME", "/home/me");
  for (const char* ignored : {static_cast<const char*>(nullptr), "", "relative"}) {
    const ScopedVariable caches("XDG_CACHE_HOME", ignored);
    EXPECT_EQ(cache_folder(), "/home/me/.cache/tegula");
  }
  const ScopedVariable caches("XDG_CACHE_HOME", "/caches");
  EXPECT_EQ(cache_folder(), "/caches/tegula");
}

TEST_F(Caches, TheLeastRecentlyUsedEntriesMakeRoom) {
  const DiskCache disk(folder, 3500);
  std::ofstream(folder / "notes.txt") << std::string(9000, 'n');
  const std::string bytes(1000, 'b');
  for (const char* key : {"a", "b", "c"}) disk.store(key, bytes);
  for (const fs::path& entry : entries())
    fs::last_write_time(entry, fs::last_write_time(entry) - std::chrono::hours(1));
  EXPECT_TRUE(disk.find("a"));
  EXPECT_TRUE(disk.find("c"));
  disk.store("d", bytes);
  for (const char* key : {"a", "c", "d"}) EXPECT_EQ(disk.find(key), bytes);
  EXPECT_EQ(disk.find("b"), std::nullopt);
  EXPECT_TRUE(fs::exists(folder / "notes.txt"));
}

TEST_F(Caches, AReaderNeverSeesHalfAnEntry) {
  const std::string bytes(100'000, 'b');
  DiskCache(folder).store("key", bytes);
  const auto rewrite = [&] {
    for (int round = 0; round < 100; ++round) DiskCache(folder).store("key", bytes);
  };
  {
    const std::jthread one(rewrite);
    const std::jthread other(rewrite);
    for (int round = 0; round < 200; ++round) ASSERT_TRUE(DiskCache(folder).find("key") == bytes);
  }
  EXPECT_EQ(entries().size(), 1);
}

TEST_F(Caches, EqualSpecialisationsCompileOnceAndOthersSideBySide) {
  Program program("pins", {detail::Parameter::in}, [](const ir::Signature& signature, const Target&) {
    return ir::parse(fmt::format("kernel (%x: {}) {{ yield }}", signature[0].type), "pins");
  });
  TextBackend backend;
  std::latch all_compiling(3);
  backend.while_compiling = [&] { all_compiling.arrive_and_wait(); };
  {
    std::vector<std::jthread> threads;
    for (int64_t thread = 0; thread < 12; ++thread) {
      threads.emplace_back([&, thread] {
        const detail::Argument argument = Buffer({1 + thread % 3}, f32);
        EXPECT_NE(program.bind(backend, {&argument, 1}).executable->code, nullptr);
      });
    }
  }
  EXPECT_EQ(backend.cache().statistics().kernels_traced, 3);
  EXPECT_EQ(backend.cache().statistics().kernels_compiled, 3);
}

TEST_F(Caches, AFailedCompileIsTriedAgain) {
  TextBackend backend;
  backend.while_compiling = [] { fail(ErrorKind::device, "no room"); };
  EXPECT_THAT([&] { backend.cache().code_for(module_for(1)); }, testing::fails_with(ErrorKind::device, "no room"));
  backend.while_compiling = [] {};
  EXPECT_NE(backend.cache().code_for(module_for(1)), nullptr);
}

}  // namespace
}  // namespace tegula::runtime
