#include "backends/cpu/quota.hpp"

#include <gtest/gtest.h>
#include <sched.h>

#include <cmath>
#include <thread>

#include "backends/cpu/cpu.hpp"
#include "runtime/memory/host_memory.hpp"
#include "support/scoped_variable.hpp"
#include "support/temporary_folder.hpp"

namespace tegula::cpu {
namespace {

class Quota : public ::testing::Test {
 protected:
  void join(const std::string& groups, const std::string& mounts) const {
    root.write("proc/self/cgroup", groups);
    root.write("proc/self/mountinfo", "22 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n" + mounts);
  }
  void limit_version_1(const std::string& folder, const std::string& time) const {
    root.write(folder + "/cpu.cfs_quota_us", time + '\n');
    root.write(folder + "/cpu.cfs_period_us", "50000\n");
  }
  double quota() const { return processor_quota(root.path()); }

  const testing::TemporaryFolder root;
  const std::string version_2 = "30 22 0:26 / /sys/fs/cgroup rw shared:4 master:2 - cgroup2 cgroup2 rw,nsdelegate\n";
};

TEST_F(Quota, AContainerSeesItsOwnGroupAsTheTop) {
  join("0::/\n", version_2);
  root.write("sys/fs/cgroup/cpu.max", "250000 100000\n");
  EXPECT_EQ(quota(), 2.5);
}

TEST_F(Quota, TheLeastOfNestedLimitsHolds) {
  join("0::/pods/pod:1/app\n", version_2);
  root.write("sys/fs/cgroup/pods/cpu.max", "800000 100000\n");
  root.write("sys/fs/cgroup/pods/pod:1/cpu.max", "30000 10000\n");
  root.write("sys/fs/cgroup/pods/pod:1/app/cpu.max", "max 100000\n");
  root.write("sys/fs/cgroup/pods/other/cpu.max", "100000 100000\n");
  EXPECT_EQ(quota(), 3);
  root.write("sys/fs/cgroup/pods/pod:1/app/cpu.max", "50000 100000\n");
  EXPECT_EQ(quota(), 0.5);
}

TEST_F(Quota, Version1IsFoundAmongOtherHierarchies) {
  join("4:cpuset:/elsewhere\n3:cpu,cpuacct:/a/b\n0::/\n",
       "31 22 0:27 / /cg/cpuset rw - cgroup cgroup rw,cpuset\n"
       "32 22 0:28 / /cg/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n" +
           version_2);
  limit_version_1("cg/cpuset", "50000");
  limit_version_1("cg/cpu,cpuacct", "-1");
  limit_version_1("cg/cpu,cpuacct/a", "200000");
  limit_version_1("cg/cpu,cpuacct/a/b", "-1");
  EXPECT_EQ(quota(), 4);
}

TEST_F(Quota, AMountMayShowOnlyPartOfAHierarchy) {
  const std::string mount = "32 22 0:28 /box\\134x2d1 /my\\040groups rw - cgroup cgroup rw,cpu\n";
  limit_version_1("my groups", "300000");
  limit_version_1("my groups/job", "100000");
  join("1:cpu:/box\\x2d1\n", mount);
  EXPECT_EQ(quota(), 6);
  join("1:cpu:/box\\x2d1/job\n", mount);
  EXPECT_EQ(quota(), 2);
  join("1:cpu:/outside/job\n", mount);
  EXPECT_EQ(quota(), INFINITY);
}

TEST_F(Quota, MissingOrDamagedFilesLimitNothing) {
  EXPECT_EQ(quota(), INFINITY);
  join("0::/\n", "nonsense\n\n" + version_2);
  for (const char* text : {"", "max 100000", "100000", "100000 0", "-5 100", "half"}) {
    root.write("sys/fs/cgroup/cpu.max", text);
    EXPECT_EQ(quota(), INFINITY) << text;
  }
}

class MemoryLimit : public Quota {
 protected:
  MemoryLimit() {
    root.write("proc/meminfo", "MemAvailable: 1000 kB\nSwapFree: 50 kB\n");
    root.write("proc/self/status", "RssAnon: 10 kB\n");
  }
  double kilobytes() const { return runtime::available_memory(root.path()) / 1024; }
};

TEST_F(MemoryLimit, TheLeastOfNestedLimitsHolds) {
  join("0::/slurm/job/step\n", version_2);
  root.write("sys/fs/cgroup/slurm/job/step/memory.max", "max\n");
  root.write("sys/fs/cgroup/slurm/other/memory.max", "1024\n");
  EXPECT_EQ(kilobytes(), 1000 + 50);
  root.write("sys/fs/cgroup/slurm/job/memory.max", "102400\n");
  EXPECT_EQ(kilobytes(), 100 - 10 + 50);
  root.write("sys/fs/cgroup/slurm/memory.swap.max", "0\n");
  EXPECT_EQ(kilobytes(), 100 - 10);
}

TEST_F(MemoryLimit, Version1LimitsSwapAsPartOfTheSum) {
  join("5:memory:/job/step\n3:cpu:/\n", "31 22 0:27 / /cg/memory rw - cgroup cgroup rw,memory\n");
  root.write("cg/memory/memory.limit_in_bytes", "9223372036854771712\n");
  root.write("cg/memory/job/memory.limit_in_bytes", "102400\n");
  EXPECT_EQ(kilobytes(), 100 - 10 + 50);
  root.write("cg/memory/job/memory.memsw.limit_in_bytes", "122880\n");
  EXPECT_EQ(kilobytes(), 120 - 10);
}

TEST(DefaultThreads, FollowTheOutermostCountOfOpenMp) {
  for (const auto& [text, count] : {std::pair("1", 1), {" 7 ", 7}, {"3,2", 3}, {"5000", 1024}}) {
    const testing::ScopedVariable variable("OMP_NUM_THREADS", text);
    EXPECT_EQ(default_threads(), count) << text;
  }
  for (const char* text : {"", "0", "-2", "two", "2x"}) {
    const testing::ScopedVariable variable("OMP_NUM_THREADS", text);
    EXPECT_EQ(openmp_threads(), std::nullopt) << text;
  }
}

TEST(DefaultThreads, StayWithinTheQuotaAndTheProcessors) {
  EXPECT_EQ(threads_within(INFINITY, 64), 64);
  EXPECT_EQ(threads_within(8, 4), 4);
  EXPECT_EQ(threads_within(2.5, 64), 2);
  EXPECT_EQ(threads_within(0.1, 64), 1);
}

TEST(DefaultThreads, FollowTheAffinity) {
  const testing::ScopedVariable variable("OMP_NUM_THREADS", "");
  std::thread([] {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof one, &one), 0);
    EXPECT_EQ(default_threads(), 1);
  }).join();
}

}  // namespace
}  // namespace tegula::cpu
