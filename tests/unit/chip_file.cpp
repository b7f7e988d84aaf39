// Device files: what they mean, and how a mistake in one is named.

#include <gmock/gmock.h>

#include <regex>
#include <sstream>

#include "backends/sim/chip.hpp"
#include "base/error.hpp"
#include "support/failures.hpp"

namespace tegula::sim {
namespace {

using ::testing::ElementsAre;
using testing::fails_with;
using ::testing::FieldsAre;

std::string sample() { return load_chip(VERSION_1_DEVICE).text; }

std::string replaced(std::string text, std::string_view from, std::string_view to) {
  for (size_t at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size()))
    text.replace(at, from.size(), to);
  return text;
}

void expect_sample(const Chip& chip) {
  EXPECT_EQ(chip.description, "two clusters of two cores");
  EXPECT_THAT(std::tie(chip.clusters, chip.cores_per_cluster, chip.clock_mhz, chip.alignment),
              FieldsAre(2, 2, 1000, 16));
  EXPECT_THAT(std::tie(chip.launch_cycles, chip.task_cycles, chip.barrier_cycles), FieldsAre(1000, 10, 30));
  EXPECT_THAT(chip.engines, ElementsAre("vector", "matrix", "dma"));
  EXPECT_THAT(chip.memories,
              ElementsAre(FieldsAre(1 << 30, 100, false), FieldsAre(1 << 20, 20, false), FieldsAre(1 << 18, 8, true),
                          FieldsAre(1 << 16, 2, false), FieldsAre(1 << 15, 3, false), FieldsAre(1 << 17, 110, false)));
  EXPECT_THAT(chip.dram, FieldsAre(32, 2, 1 << 20, 4, 60));
  EXPECT_THAT(chip.cache.value(), FieldsAre(512, 64, 2, 5));
  EXPECT_THAT(chip.scalar, FieldsAre(0.5, 4));
  EXPECT_THAT(chip.vector, FieldsAre(0, 64, 6));
  EXPECT_THAT(chip.matrix, FieldsAre(1, ElementsAre(0, 512, 0, 0, 0, 0, 0, 0, 0, 256, 0, 0, 0), 4, 16, 12));
  EXPECT_THAT(chip.route(Space::spill, Space::cluster).value(), FieldsAre(2, FieldsAre(16, 50, 7)));
  EXPECT_THAT(chip.route(Space::core, Space::global).value(), FieldsAre(2, FieldsAre(8, 40, 9)));
  EXPECT_FALSE(chip.can_copy(Space::weight, Space::core));
  EXPECT_THAT(chip.host_copy, FieldsAre(8, 500, 3));
  double cost = 1;
  using enum ir::Opcode;
  for (const ir::Opcode code :
       {add, div, rem, sqrt, rsqrt, exp, log, pow, sin, cos, tanh, erf, sigmoid, gelu, transpose, argmax, prefix_sum})
    EXPECT_EQ(chip.op_costs[static_cast<size_t>(code)], cost++);
}

TEST(DeviceFile, Version1LoadsForEver) { expect_sample(load_chip(VERSION_1_DEVICE)); }

TEST(DeviceFile, MeansTheSameHoweverItWasSaved) {
  expect_sample(parse_chip("\xEF\xBB\xBF" + replaced(sample(), "\n", "\r\n"), "windows.toml"));
  expect_sample(parse_chip(replaced(sample(), " = ", "\t=\t") + "# no last line end", "tabs.toml"));
  expect_sample(parse_chip(replaced(sample(), "clusters = 2", "clusters = 2.0"), "float.toml"));
  EXPECT_THAT([] { parse_chip(std::string("\xFF\xFE#\0 \0", 6), "wide.toml"); },
              fails_with(ErrorKind::file, "wide.toml:1: the file is UTF-16"));
}

TEST(DeviceFile, OptionalKeysHaveTheirDefaults) {
  const Chip chip = parse_chip(R"(
      version = 1
      clusters = 1
      cores_per_cluster = 1
      clock_mhz = 100
      alignment = 1
      engines = ["only"]
      memory.global = { bytes = 4096, scalar_cycles = 1 }
      memory.core = { bytes = 256, scalar_cycles = 1 }
      dram.bytes_per_cycle = 3
      scalar = { index_cycles = 0, float_cycles = 1 }
      vector = { engine = "only", bytes_per_cycle = 16 }
      copy = [{ from = ["global", "core"], to = ["global", "core"], engine = "only", bytes_per_cycle = 2 }])",
                               "least.toml");
  EXPECT_THAT(std::tie(chip.launch_cycles, chip.task_cycles, chip.barrier_cycles), FieldsAre(0, 0, 0));
  EXPECT_THAT(chip.route(Space::core, Space::global)->rate, FieldsAre(2, 0, 0));
  EXPECT_THAT(chip.host_copy, FieldsAre(3, 0, 0));
  EXPECT_EQ(chip.dram.channels, 1);
  EXPECT_FALSE(chip.cache);
  EXPECT_FALSE(chip.link);
  EXPECT_EQ(chip.op_costs[static_cast<size_t>(ir::Opcode::exp)], 8);
  EXPECT_THAT(chip.target().capacities, ElementsAre(4096, 0, 0, 256, 0, 0));
  EXPECT_EQ(chip.target().matrix_types, 0);
}

TEST(DeviceFile, ALinkHasOneRateOrTwo) {
  const auto link = [](const std::string& keys) {
    return parse_chip(sample() + "[link]\n" + keys, "a.toml").link.value();
  };
  EXPECT_THAT(link("bytes_per_cycle = 4"), FieldsAre(FieldsAre(4, 0, 0), FieldsAre(4, 0, 0)));
  EXPECT_THAT(link("bytes_per_cycle = 4\npageable_bytes_per_cycle = 2\nstart_cycles = 9\nrow_cycles = 3"),
              FieldsAre(FieldsAre(4, 9, 3), FieldsAre(2, 9, 3)));
  EXPECT_THAT([&] { link("start_cycles = 1"); }, fails_with(ErrorKind::file, "`link.bytes_per_cycle` is missing"));
  EXPECT_THAT([&] { link("bytes_per_cycle = 4\npageable_bytes_per_cycle = 0"); },
              fails_with(ErrorKind::file, "`link.pageable_bytes_per_cycle` must be from 0.001"));
}

TEST(DeviceFile, AMistakeIsNamedWithItsLine) {
  struct Mistake {
    std::string_view right, wrong, message;
  };
  const Mistake mistakes[] = {
      {"clusters = 2", "clusters 2", "6: not valid TOML"},
      {"[dram]", "[dram", "40: not valid TOML"},
      {"[dram]", "[=dram]", "40: not valid TOML"},
      {"index_cycles = 0.5", "index_cycles = 0,5", "56: not valid TOML"},
      {"task_cycles", "launch_cycles", "12: not valid TOML"},
      {"version = 1", "version = 2\nnew_key = 1", "4: `version` is 2, but this release"},
      {"version = 1", "", "1: `version` is missing"},
      {"clock_mhz", "clock", "8: `clock` is an unknown key; the keys here are version, description"},
      {"[memory.chip]", "[memory.sram]", "19: `memory.sram` is an unknown key"},
      {"ways = 2", "way = 2", "52: `cache.way` is an unknown key"},
      {"i8 = 512", "int8 = 512", "66: `matrix.multiply_adds.int8` is an unknown key"},
      {"ways = 2", "", "49: `cache.ways` is missing"},
      {"bytes = 65_536", "bytes = \"64 KiB\"", "29: `memory.core.bytes` must be a number, got text in quotes"},
      {"needs_gang = true", "needs_gang = 1", "26: `memory.cluster.needs_gang` must be true or false, got a number"},
      {"clusters = 2", "clusters = 0", "6: `clusters` must be from 1 to 1024, got 0"},
      {"clusters = 2", "clusters = 2.5", "6: `clusters` must be a whole number, got 2.5"},
      {"clusters = 2", "clusters = 1000", "6: `clusters` makes 2000 cores"},
      {"clock_mhz = 1000", "clock_mhz = nan", "8: `clock_mhz` must be from 1 to 100000, got nan"},
      {"row_cycles = 9", "row_cycles = -9", "103: `copy.row_cycles` must be from 0 to"},
      {"alignment = 16", "alignment = 24", "9: `alignment` must be a power of two, got 24"},
      {"bytes = 512", "bytes = 500", "50: `cache.bytes` must be a multiple of line_bytes times ways, which is 128"},
      {"\"dma\"]", "\"matrix\"]", "10: `engines` has \"matrix\" twice"},
      {"engine = \"matrix\"", "engine = \"cube\"", "65: `matrix.engine` names \"cube\", but the device's engines are"},
      {"from = \"core\"", "from = \"nram\"", "98: `copy.from` names \"nram\", but the device's memories are"},
      {"to = [\"global\", \"spill\"]", "to = [\"global\", \"core\"]", "105: `copy` from core to core is given twice"},
      {"to = [\"global\", \"spill\"]", "to = \"spill\"", "89: `copy` must give a copy from global to core, and one"},
  };
  for (const Mistake& mistake : mistakes)
    EXPECT_THAT([&] { parse_chip(replaced(sample(), mistake.right, mistake.wrong), "mine.toml"); },
                fails_with(ErrorKind::file, fmt::format("mine.toml:{}", mistake.message)));
}

TEST(DeviceFile, EveryBeginningOfOneLoadsOrIsRefused) {
  const std::string text = sample();
  for (size_t length = 0; length < text.size(); ++length) {
    try {
      EXPECT_TRUE(parse_chip(text.substr(0, length), "cut.toml").can_copy(Space::core, Space::global));
    } catch (const Error& error) {
      EXPECT_EQ(error.kind(), ErrorKind::file);
      EXPECT_GT(error.line(), 0) << error.what();
    }
  }
}

TEST(DeviceFile, ANameOrPathThatGivesNoFileIsRefused) {
  EXPECT_THAT([] { load_chip("mlu"); }, fails_with(ErrorKind::device, "sim:cube, sim:mlu270, sim:rcar-v3h and"));
  EXPECT_THAT([] { load_chip("absent.toml"); }, fails_with(ErrorKind::file, "No such file"));
  EXPECT_THAT([] { load_chip("./"); }, fails_with(ErrorKind::file, "Is a directory"));
  EXPECT_THAT([] { load_chip("/dev/zero"); }, fails_with(ErrorKind::file, "at most 64 KiB"));
}

TEST(ShippedDevices, SayWhereEachNumberComesFrom) {
  const std::regex number("^[a-z_]+ = [0-9{]");
  const std::regex source(R"(# (assumed|(published|derived from|fitted to)[^[]*\[[0-9]\]))");
  for (const std::string& name : shipped_chips()) {
    std::istringstream lines(load_chip(name).text);
    for (std::string line; std::getline(lines, line);) {
      if (!std::regex_search(line, number) || line.starts_with("version")) continue;
      EXPECT_TRUE(std::regex_search(line, source)) << name << ": " << line;
    }
  }
}

TEST(ShippedDevices, TheMlu270HasThePublishedCopiesAndUnits) {
  const Chip chip = load_chip("mlu270");
  std::string copies;
  for (size_t from = 0; from < space_names.size(); ++from)
    for (size_t to = 0; to < space_names.size(); ++to)
      if (chip.routes[from][to]) copies += fmt::format("{}>{} ", space_names[from], space_names[to]);
  EXPECT_EQ(copies,
            "global>cluster global>core global>weight "
            "cluster>global cluster>cluster cluster>core cluster>weight cluster>spill "
            "core>global core>cluster core>core core>weight core>spill "
            "weight>global weight>cluster weight>spill spill>cluster spill>core spill>weight ");
  EXPECT_EQ(chip.target().lanes, 32);
  EXPECT_TRUE(chip.target().has_matrix_unit(i8));
  EXPECT_FALSE(chip.target().has_matrix_unit(f16));
}

}  // namespace
}  // namespace tegula::sim
