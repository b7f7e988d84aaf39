#include "backends/cpu/sensors.hpp"

#include <gtest/gtest.h>

#include "support/temporary_folder.hpp"

namespace tegula {
namespace {

using testing::TemporaryFolder;

TEST(Sensors, InventNothing) {
  const TemporaryFolder root;
  root.write("sys/class/hwmon/hwmon0/name", "nvme\n");
  root.write("sys/class/hwmon/hwmon0/temp1_input", "38000\n");
  root.write("sys/class/hwmon/hwmon0/fan1_input", "900\n");
  root.write("sys/fs/resctrl/mon_data/mon_L3_00/mbm_total_bytes", "Unavailable\n");
  root.write("proc/stat", "cpu  1 2 3 4 5 6 7 8 0 0\n");
  const detail::Readings readings = cpu::Sensors(root.path(), 0).read(1);
  EXPECT_FALSE(readings.model || readings.driver);
  for (const auto& figure : {readings.memory_bytes, readings.used_bytes, readings.load, readings.watts,
                             readings.celsius, readings.memory_bytes_per_second, readings.fan_rpm})
    EXPECT_EQ(figure, std::nullopt);
}

TEST(Sensors, ReadLevels) {
  const TemporaryFolder root;
  root.write("proc/cpuinfo", "processor\t: 0\nmodel\t\t: 2\nmodel name\t: Some Processor\n");
  root.write("proc/sys/kernel/osrelease", "6.1.0\n");
  root.write("proc/meminfo", "MemTotal:   4000 kB\nMemFree:    10 kB\nMemAvailable:   3000 kB\n");
  root.write("sys/class/hwmon/hwmon0/name", "coretemp\n");
  root.write("sys/class/hwmon/hwmon0/temp1_input", "41000\n");
  root.write("sys/class/hwmon/hwmon0/temp2_input", "55000\n");
  root.write("sys/class/hwmon/hwmon0/temp2_crit", "100000\n");
  root.write("sys/class/hwmon/hwmon1/fan1_label", "Case\n");
  root.write("sys/class/hwmon/hwmon1/fan1_input", "3000\n");
  root.write("sys/class/hwmon/hwmon1/fan2_label", "CPU Fan\n");
  root.write("sys/class/hwmon/hwmon1/fan2_input", "1200\n");
  const detail::Readings readings = cpu::Sensors(root.path(), 0).read(1);
  EXPECT_EQ(readings.model, "Some Processor");
  EXPECT_EQ(readings.driver, "Linux 6.1.0");
  EXPECT_EQ(readings.memory_bytes, 4000 * 1024);
  EXPECT_EQ(readings.used_bytes, 1000 * 1024);
  EXPECT_DOUBLE_EQ(readings.celsius.value_or(0), 55);
  EXPECT_EQ(readings.fan_rpm, 1200);
}

TEST(Sensors, ReadRatesFromCountersThatWrap) {
  const TemporaryFolder root;
  const auto count = [&](const std::string& ticks, int64_t first_energy, int64_t second_energy, int64_t bytes) {
    root.write("proc/stat", "cpu  " + ticks + "\ncpu0 1 1 1 1 1 1 1 1 0 0\n");
    for (const auto& [zone, name, energy] :
         {std::tuple("0", "package-0", first_energy), {"1", "package-1", second_energy}, {"0:0", "core", bytes}}) {
      const std::string folder = std::string("sys/class/powercap/intel-rapl:") + zone;
      root.write(folder + "/name", name);
      root.write(folder + "/energy_uj", std::to_string(energy));
      root.write(folder + "/max_energy_range_uj", "100000000");
    }
    root.write("sys/fs/resctrl/mon_data/mon_L3_00/mbm_total_bytes", std::to_string(bytes));
    root.write("sys/fs/resctrl/group/mon_data/mon_L3_00/mbm_total_bytes", std::to_string(2 * bytes));
  };
  count("100 0 0 100 0 0 0 0 50 0", 1'000'000, 95'000'000, 1000);
  cpu::Sensors sensors(root.path(), 10);
  count("150 0 25 120 5 0 0 0 90 0", 21'000'000, 5'000'000, 5000);
  const detail::Readings readings = sensors.read(12);
  EXPECT_EQ(readings.load, 0.75);
  EXPECT_DOUBLE_EQ(readings.watts.value_or(0), 15);
  EXPECT_EQ(readings.memory_bytes_per_second, 6000);
}

}  // namespace
}  // namespace tegula
