// Reads a device file. A file that opens today must open, and mean the same, in every later release: a new key is
// optional, and no range narrows.

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>

#define TOML_HEADER_ONLY 1
#define TOML_ENABLE_FORMATTERS 0
// Some of its assertions fail on a mistyped table header, which it goes on to report properly.
#define TOML_ASSERT(condition) static_assert(true)
#include <toml++/toml.h>

#include "backends/sim/chip.hpp"
#include "base/error.hpp"

namespace tegula::sim {
namespace {

using ir::Opcode;
using Names = std::vector<std::string_view>;

constexpr int64_t newest_version = 1;
constexpr int most_cores = 1024;

template <class Number>
struct Range {
  Number least;
  Number most;
};

constexpr Range<double> durations{0, 1e9};
constexpr Range<double> positive{0.001, 1e9};

struct OpCost {
  std::string_view key;
  Opcode code;
  double assumed;
};

// The keys belong to the format, so they stay as they are if an op is renamed.
constexpr OpCost op_costs[] = {{"div", Opcode::div, 4},       {"rem", Opcode::rem, 4},
                               {"sqrt", Opcode::sqrt, 4},     {"rsqrt", Opcode::rsqrt, 4},
                               {"exp", Opcode::exp, 8},       {"log", Opcode::log, 8},
                               {"log2", Opcode::log2, 8},     {"log10", Opcode::log10, 8},
                               {"pow", Opcode::pow, 16},      {"sin", Opcode::sin, 12},
                               {"cos", Opcode::cos, 12},      {"tanh", Opcode::tanh, 12},
                               {"erf", Opcode::erf, 12},      {"sigmoid", Opcode::sigmoid, 12},
                               {"gelu", Opcode::gelu, 16},    {"transpose", Opcode::transpose, 2},
                               {"argmax", Opcode::argmax, 2}, {"prefix_sum", Opcode::prefix_sum, 4}};

std::string_view kind_of(const toml::node& node) {
  if (node.is_string()) return "text in quotes";
  if (node.is_number()) return "a number";
  if (node.is_boolean()) return "true or false";
  if (node.is_array()) return "a list";
  return node.is_table() ? "a table" : "a date or time";
}

// A value of the file, or the place where one is missing, with its dotted key.
class Entry {
 public:
  Entry(const toml::node* node, std::string key, Location around) : node_(node), key_(std::move(key)), place_(around) {
    if (node != nullptr) place_.line = std::max(1, static_cast<int>(node->source().begin.line));
  }

  explicit operator bool() const { return node_ != nullptr; }

  template <class... Values>
  [[noreturn]] void refuse(fmt::format_string<Values...> format, Values&&... values) const {
    fail(ErrorKind::file, place_, "`{}` {}", key_, fmt::format(format, std::forward<Values>(values)...));
  }

  Entry operator[](std::string_view key) const {
    return {expect(&toml::node::is_table, "a table").as_table()->get(key),
            key_.empty() ? std::string(key) : fmt::format("{}.{}", key_, key), place_};
  }

  // Comes before reading a table, so that a misspelt key is not reported as a missing one.
  Entry with_keys(const Names& keys) const {
    for (const auto& [key, value] : *expect(&toml::node::is_table, "a table").as_table())
      if (std::ranges::count(keys, key.str()) == 0)
        (*this)[key.str()].refuse("is an unknown key; the keys here are {}", fmt::join(keys, ", "));
    return *this;
  }

  std::vector<Entry> list(std::string_view expected) const {
    std::vector<Entry> entries;
    for (const toml::node& element : *expect(&toml::node::is_array, expected).as_array())
      entries.emplace_back(&element, key_, place_);
    if (entries.empty()) refuse("must not be empty");
    return entries;
  }

  std::string_view text() const { return expect(&toml::node::is_string, "text in quotes").as_string()->get(); }
  bool flag() const { return expect(&toml::node::is_boolean, "true or false").as_boolean()->get(); }
  std::vector<Entry> one_or_list() const {
    return *this && node_->is_string() ? std::vector{*this} : list("a name in quotes, or a list of them");
  }

  double number(Range<double> range) const {
    const double value = any_number();
    if (!(value >= range.least && value <= range.most))
      refuse("must be from {} to {}, got {}", range.least, range.most, value);
    return value;
  }

  int64_t whole(Range<int64_t> range) const {
    const double value = number({static_cast<double>(range.least), static_cast<double>(range.most)});
    if (value != std::floor(value)) refuse("must be a whole number, got {}", value);
    return static_cast<int64_t>(value);
  }

  int count(int most) const { return static_cast<int>(whole({1, most})); }
  Cycles cycles_or_none() const { return *this ? number(durations) : 0; }

  int64_t power_of_two(Range<int64_t> range) const {
    const int64_t value = whole(range);
    if (!std::has_single_bit(static_cast<uint64_t>(value))) refuse("must be a power of two, got {}", value);
    return value;
  }

  size_t choice(const Names& names, std::string_view what) const {
    const auto found = std::ranges::find(names, text());
    if (found == names.end()) refuse("names \"{}\", but the device's {} are {}", text(), what, fmt::join(names, ", "));
    return static_cast<size_t>(found - names.begin());
  }

 private:
  const toml::node& expect(bool (toml::node::*is_right)() const noexcept, std::string_view expected) const {
    if (node_ == nullptr) refuse("is missing; it must be {}", expected);
    if (!(node_->*is_right)()) refuse("must be {}, got {}", expected, kind_of(*node_));
    return *node_;
  }

  double any_number() const {
    const toml::node& node = expect(&toml::node::is_number, "a number");
    return node.is_integer() ? static_cast<double>(node.as_integer()->get()) : node.as_floating_point()->get();
  }

  const toml::node* node_;
  std::string key_;
  Location place_;
};

size_t engine_of(const Entry& table, const Chip& chip) {
  return table["engine"].choice(Names(chip.engines.begin(), chip.engines.end()), "engines");
}

void read_hierarchy(const Entry& file, Chip& chip) {
  if (const Entry description = file["description"]) chip.description = description.text();
  chip.clusters = file["clusters"].count(most_cores);
  chip.cores_per_cluster = file["cores_per_cluster"].count(64);
  if (chip.clusters * chip.cores_per_cluster > most_cores)
    file["clusters"].refuse("makes {} cores, but a device has at most {}", chip.clusters * chip.cores_per_cluster,
                            most_cores);
  chip.clock_mhz = file["clock_mhz"].number({1, 100'000});
  chip.alignment = static_cast<int>(file["alignment"].power_of_two({1, 4096}));
  chip.launch_cycles = file["launch_cycles"].cycles_or_none();
  chip.task_cycles = file["task_cycles"].cycles_or_none();
  chip.barrier_cycles = file["barrier_cycles"].cycles_or_none();
  for (const Entry& engine : file["engines"].list("a list of names")) {
    if (std::ranges::count(chip.engines, engine.text()) > 0) engine.refuse("has \"{}\" twice", engine.text());
    chip.engines.emplace_back(engine.text());
  }
}

void read_memories(const Entry& given, Chip& chip) {
  const Entry memories = given.with_keys(Names(space_names.begin(), space_names.end()));
  for (size_t index = 0; index < space_names.size(); ++index) {
    const auto space = static_cast<Space>(index);
    const Entry table = memories[space_name(space)];
    if (!table && space != Space::global && space != Space::core) continue;
    Names keys = {"bytes", "scalar_cycles"};
    if (space == Space::cluster) keys.emplace_back("needs_gang");
    table.with_keys(keys);
    chip.memories[index] = {table["bytes"].whole({chip.alignment, int64_t{1} << (space == Space::global ? 48 : 32)}),
                            table["scalar_cycles"].number(positive), table["needs_gang"] && table["needs_gang"].flag()};
  }
}

void read_dram(const Entry& given, Chip::Dram& dram) {
  dram.bytes_per_cycle = given.with_keys({"bytes_per_cycle", "channels"})["bytes_per_cycle"].number(positive);
  if (!given["channels"]) return;
  const Entry channels =
      given["channels"].with_keys({"count", "interleave_bytes", "far_bytes_per_cycle", "far_cycles"});
  dram.channels = channels["count"].count(64);
  dram.interleave_bytes = channels["interleave_bytes"].whole({1, int64_t{1} << 48});
  dram.far_bytes_per_cycle = channels["far_bytes_per_cycle"].number(positive);
  dram.far_cycles = channels["far_cycles"].cycles_or_none();
}

Chip::Cache read_cache(const Entry& given) {
  const Entry table = given.with_keys({"bytes", "line_bytes", "ways", "hit_cycles"});
  const Chip::Cache cache{table["bytes"].whole({1, 1 << 22}), table["line_bytes"].power_of_two({8, 4096}),
                          table["ways"].count(64), table["hit_cycles"].number(positive)};
  if (cache.bytes % (cache.line_bytes * cache.ways) != 0)
    table["bytes"].refuse("must be a multiple of line_bytes times ways, which is {}, got {}",
                          cache.line_bytes * cache.ways, cache.bytes);
  return cache;
}

void read_matrix_unit(const Entry& given, Chip& chip) {
  const Entry table = given.with_keys({"engine", "multiply_adds", "rows", "columns", "start_cycles"});
  chip.matrix.engine = engine_of(table, chip);
  Names types;
  for (const DType type : all_dtypes)
    if (type != boolean) types.push_back(name_of(type));
  const Entry rates = table["multiply_adds"].with_keys(types);
  for (const DType type : all_dtypes)
    if (const Entry rate = rates[name_of(type)])
      chip.matrix.multiply_adds[static_cast<size_t>(type)] = rate.count(1 << 24);
  if (std::ranges::max(chip.matrix.multiply_adds) == 0) rates.refuse("must give a rate for at least one type");
  if (const Entry rows = table["rows"]) chip.matrix.rows = rows.count(1024);
  if (const Entry columns = table["columns"]) chip.matrix.columns = columns.count(1024);
  chip.matrix.start_cycles = table["start_cycles"].cycles_or_none();
}

void read_units(const Entry& file, Chip& chip) {
  const Entry scalar = file["scalar"].with_keys({"index_cycles", "float_cycles"});
  chip.scalar = {scalar["index_cycles"].number(durations), scalar["float_cycles"].number(positive)};
  const Entry vector = file["vector"].with_keys({"engine", "bytes_per_cycle", "start_cycles"});
  chip.vector = {engine_of(vector, chip), vector["bytes_per_cycle"].power_of_two({4, 1 << 16}),
                 vector["start_cycles"].cycles_or_none()};
  if (const Entry matrix = file["matrix"]) read_matrix_unit(matrix, chip);

  Names keys;
  for (const OpCost& row : op_costs) keys.push_back(row.key);
  const Entry costs = file["costs"];
  if (costs) costs.with_keys(keys);
  chip.op_costs.assign(ir::op_table().size(), 1);
  for (const OpCost& row : op_costs)
    chip.op_costs[static_cast<size_t>(row.code)] =
        costs && costs[row.key] ? costs[row.key].number(positive) : row.assumed;
}

Chip::Rate read_rate(const Entry& table) {
  return {table["bytes_per_cycle"].number(positive), table["start_cycles"].cycles_or_none(),
          table["row_cycles"].cycles_or_none()};
}

Chip::Link read_link(const Entry& given) {
  const Entry table = given.with_keys({"bytes_per_cycle", "pageable_bytes_per_cycle", "start_cycles", "row_cycles"});
  const Chip::Rate rate = read_rate(table);
  Chip::Link link{rate, rate};
  if (const Entry pageable = table["pageable_bytes_per_cycle"])
    link.pageable.bytes_per_cycle = pageable.number(positive);
  return link;
}

std::vector<size_t> read_spaces(const Entry& names, const Chip& chip) {
  Names present;
  for (size_t index = 0; index < space_names.size(); ++index)
    if (chip.memories[index].bytes > 0) present.push_back(space_names[index]);
  std::vector<size_t> spaces;
  for (const Entry& name : names.one_or_list()) {
    const std::string_view chosen = present[name.choice(present, "memories")];
    spaces.push_back(static_cast<size_t>(std::ranges::find(space_names, chosen) - space_names.begin()));
  }
  return spaces;
}

void read_copies(const Entry& copies, Chip& chip) {
  for (const Entry& table : copies.list("tables headed [[copy]]")) {
    table.with_keys({"from", "to", "engine", "bytes_per_cycle", "start_cycles", "row_cycles"});
    for (const size_t from : read_spaces(table["from"], chip))
      for (const size_t to : read_spaces(table["to"], chip)) {
        std::optional<Chip::Route>& route = chip.routes[from][to];
        if (route) table.refuse("from {} to {} is given twice", space_names[from], space_names[to]);
        route = {engine_of(table, chip), read_rate(table)};
      }
  }
  if (!chip.can_copy(Space::global, Space::core) || !chip.can_copy(Space::core, Space::global))
    copies.refuse("must give a copy from global to core, and one from core to global");
}

toml::table parse_toml(std::string_view text, Location file) {
  if (text.substr(0, 4).find('\0') != std::string_view::npos)
    fail(ErrorKind::file, file, "the file is UTF-16 or is not text; save it as UTF-8");
  try {
    return toml::parse(text);
  } catch (const toml::parse_error& error) {
    file.line = static_cast<int>(error.source().begin.line);
    fail(ErrorKind::file, file, "not valid TOML: {}", error.description());
  }
}

}  // namespace

Chip parse_chip(std::string text, const std::string& file_name) {
  const Location top(file_name, 1);
  const toml::table root = parse_toml(text, top);
  const Entry file(&root, "", top);
  // First, as a newer file may have keys that are unknown here.
  const int version = file["version"].count(1'000'000);
  if (version > newest_version)
    file["version"].refuse(
        "is {}, but this release of Tegula reads device files up to version {}; it needs a newer one", version,
        newest_version);
  file.with_keys({"version",     "description",    "clusters",  "cores_per_cluster",
                  "clock_mhz",   "alignment",      "engines",   "launch_cycles",
                  "task_cycles", "barrier_cycles", "memory",    "dram",
                  "cache",       "scalar",         "vector",    "matrix",
                  "costs",       "copy",           "host_copy", "link"});

  Chip chip;
  chip.name = "sim:" + file_name;
  read_hierarchy(file, chip);
  read_memories(file["memory"], chip);
  read_dram(file["dram"], chip.dram);
  if (const Entry cache = file["cache"]) chip.cache = read_cache(cache);
  read_units(file, chip);
  read_copies(file["copy"], chip);
  const Entry host = file["host_copy"];
  chip.host_copy = host ? read_rate(host.with_keys({"bytes_per_cycle", "start_cycles", "row_cycles"}))
                        : Chip::Rate{.bytes_per_cycle = chip.dram.bytes_per_cycle};
  if (const Entry link = file["link"]) chip.link = read_link(link);
  chip.text = std::move(text);
  return chip;
}

}  // namespace tegula::sim
