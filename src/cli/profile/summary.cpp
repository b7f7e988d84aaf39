#include "summary.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>

namespace tegula::cli {
namespace {

using Cell = Table::Cell;

Cell count_cell(double count) { return {fmt::format("{:.0f}", count), count}; }
Cell time_cell(double time) { return {time_text(time), time}; }
Cell bytes_cell(double bytes) { return {bytes_text(bytes), bytes}; }
Cell share_cell(double part, double whole) {
  return whole > 0 ? Cell{fmt::format("{:.1f}%", 100 * part / whole), part / whole} : Cell{"-", -1};
}
// In thousands of millions a second.
Cell rate_cell(double amount, double time) {
  return amount > 0 && time > 0 ? Cell{figure_text(amount / time / 1e3), amount / time} : Cell{"-", -1};
}

void sort_by(Table& table, size_t column) {
  std::ranges::stable_sort(table.rows, std::greater(),
                           [&](const std::vector<Cell>& row) { return row[column].number; });
}

void add(Trace::Amounts& sums, const Trace::Amounts& more) {
  for (const auto& [name, amount] : more) {
    const auto found = std::ranges::find(sums, name, &Trace::Amounts::value_type::first);
    if (found == sums.end()) sums.emplace_back(name, amount);
    else found->second += amount;
  }
}

std::string roof_text(const Trace::Device& device) {
  if (device.bytes_per_second <= 0) return "This device has no roofline.";
  std::vector<std::string> limits;
  for (const auto& [type, rate] : device.operations_per_second)
    limits.push_back(fmt::format("{} GFLOP/s in {}", figure_text(rate / 1e9), type));
  limits.push_back(figure_text(device.bytes_per_second / 1e9) + " GB/s");
  return fmt::format("Roofline, {}: {}.{}", device.is_modelled ? "from the device's file" : "measured after the run",
                     fmt::join(limits, ", "), device.is_modelled ? "" : " Data that stay in a cache can pass 100%.");
}

}  // namespace

std::string figure_text(double value) {
  const double decimals = value > 0 ? std::clamp(2 - std::floor(std::log10(value)), 0.0, 6.0) : 0;
  return fmt::format("{:.{}f}", value, static_cast<int>(decimals));
}

std::string time_text(double microseconds) {
  if (microseconds < 1e3) return figure_text(microseconds) + " us";
  return microseconds < 1e6 ? figure_text(microseconds / 1e3) + " ms" : figure_text(microseconds / 1e6) + " s";
}

std::string bytes_text(double bytes) {
  for (const auto& [size, unit] : {std::pair(1e9, " GB"), {1e6, " MB"}, {1e3, " kB"}})
    if (bytes >= size) return figure_text(bytes / size) + unit;
  return fmt::format("{:.0f} B", bytes);
}

std::string shortened(const std::string& name, size_t letters) {
  const std::string start = fmt::format("{:.{}}", name, letters - 3);
  return fmt::format("{:.{}}", name, letters) == name ? name : start + "...";
}

std::string KernelSum::title() const {
  return first->nodes.empty() ? first->name : fmt::format("{} ({})", first->name, first->nodes[0]);
}

bool is_same_kernel(const Trace::Kernel& one, const Trace::Kernel& other) {
  return one.device == other.device && one.name == other.name && one.nodes == other.nodes;
}

std::vector<KernelSum> sum_kernels(const Trace& trace, size_t device) {
  std::map<std::pair<std::string, std::vector<std::string>>, KernelSum> sums;
  std::vector<KernelSum*> sum_of;
  for (const Trace::Kernel& kernel : trace.kernels) {
    sum_of.push_back(kernel.device == device
                         ? &sums.try_emplace({kernel.name, kernel.nodes}, KernelSum{&kernel}).first->second
                         : nullptr);
    if (sum_of.back() != nullptr) add(sum_of.back()->cycles, kernel.cycles);
  }
  trace.each_span([&](const Trace::Process& /*process*/, const Trace::Span& span) {
    if (!span.kernel || sum_of[*span.kernel] == nullptr) return;
    const Trace::Kernel& kernel = trace.kernels[*span.kernel];
    KernelSum& sum = *sum_of[*span.kernel];
    ++sum.launches;
    sum.time += span.length;
    if (span.is_unfinished) return;
    sum.finished_time += span.length;
    sum.operations += kernel.operations;
    sum.bytes += kernel.bytes;
    sum.depends_on_data |= kernel.depends_on_data;
  });
  std::vector<KernelSum> kernels;
  for (auto& [key, sum] : sums)
    if (sum.launches > 0) kernels.push_back(std::move(sum));
  std::ranges::stable_sort(kernels, std::greater(), &KernelSum::time);
  return kernels;
}

Table call_table(const Trace& trace) {
  std::map<std::string, std::vector<double>> times;
  trace.each_span([&](const Trace::Process& /*process*/, const Trace::Span& span) {
    if (span.category == "call") times[span.name].push_back(span.length);
  });
  Table table{"Runtime calls",
              {"call", "count", "time", "median", "longest"},
              {},
              "A call's time includes the calls inside it."};
  for (auto& [name, each] : times) {
    std::ranges::sort(each);
    double total = 0;
    for (const double time : each) total += time;
    table.rows.push_back({{name},
                          count_cell(static_cast<double>(each.size())),
                          time_cell(total),
                          time_cell(each[each.size() / 2]),
                          time_cell(each.back())});
  }
  sort_by(table, 2);
  return table;
}

Table transfer_table(const Trace& trace) {
  std::map<std::pair<std::string, std::string>, std::array<double, 3>> sums;
  trace.each_span([&](const Trace::Process& process, const Trace::Span& span) {
    if (span.category != "transfer" || span.is_unfinished) return;
    auto& [count, bytes, time] = sums[{span.name, span.device + (process.is_modelled ? ", modelled" : "")}];
    std::tie(count, bytes, time) = std::tuple(count + 1, bytes + span.bytes, time + span.length);
  });
  Table table{"Transfers", {"transfer", "device", "count", "bytes", "time", "GB/s"}};
  for (const auto& [key, sum] : sums)
    table.rows.push_back({{key.first},
                          {key.second},
                          count_cell(sum[0]),
                          bytes_cell(sum[1]),
                          time_cell(sum[2]),
                          rate_cell(sum[1], sum[2])});
  sort_by(table, 4);
  return table;
}

Table kernel_table(const Trace::Device& device, const std::vector<KernelSum>& kernels) {
  Table table{"Kernels on " + device.title(),
              {"kernel", "count", "time", "share", "each", "GFLOP/s", "bytes each", "GB/s", "of roof", "roof", "nodes"},
              {},
              roof_text(device)};
  double total = 0;
  for (const KernelSum& kernel : kernels) total += kernel.time;
  for (const KernelSum& kernel : kernels) {
    const auto peak = device.operations_per_second.find(kernel.first->type);
    const bool has_roof =
        device.bytes_per_second > 0 && (kernel.operations == 0 || peak != device.operations_per_second.end());
    const double computing = has_roof && kernel.operations > 0 ? kernel.operations / peak->second : 0;
    const double moving = has_roof ? kernel.bytes / device.bytes_per_second : 0;
    const char* const limit = computing > moving ? "compute" : "memory";
    table.rows.push_back({{kernel.first->name + (kernel.depends_on_data ? " ~" : "")},
                          count_cell(kernel.launches),
                          time_cell(kernel.time),
                          share_cell(kernel.time, total),
                          time_cell(kernel.time / kernel.launches),
                          rate_cell(kernel.operations, kernel.finished_time),
                          bytes_cell(kernel.bytes / kernel.launches),
                          rate_cell(kernel.bytes, kernel.finished_time),
                          share_cell(std::max(computing, moving), has_roof ? kernel.finished_time / 1e6 : 0),
                          {has_roof ? limit : "-"},
                          {fmt::format("{}", fmt::join(kernel.first->nodes, ", "))}});
  }
  if (std::ranges::all_of(kernels, [](const KernelSum& kernel) { return kernel.first->nodes.empty(); })) {
    table.columns.pop_back();
    for (std::vector<Cell>& row : table.rows) row.pop_back();
  }
  if (std::ranges::any_of(kernels, &KernelSum::depends_on_data))
    table.remark += " The work of a kernel marked ~ depends on its data, so its rates are rough.";
  return table;
}

Table cycle_table(const Trace::Device& device, const std::vector<KernelSum>& kernels) {
  Trace::Amounts sums;
  for (const KernelSum& kernel : kernels) add(sums, kernel.cycles);
  double total = 0;
  for (const auto& [name, cycles] : sums) total += cycles;
  Table table{"The cores' cycles on " + device.title(), {"spent", "cycles", "share"}};
  for (const auto& [name, cycles] : sums)
    if (cycles >= 0.5) table.rows.push_back({{name}, count_cell(cycles), share_cell(cycles, total)});
  sort_by(table, 1);
  return table;
}

Table line_table(const Trace& trace, size_t device) {
  std::map<std::pair<std::string, int>, Trace::Line> sums;
  double total = 0;
  for (const Trace::Kernel& kernel : trace.kernels) {
    if (kernel.device != device) continue;
    for (const Trace::Line& line : kernel.lines) {
      Trace::Line& sum =
          sums.try_emplace({line.file, line.line}, Trace::Line{line.file, line.line, line.text}).first->second;
      sum.working += line.working;
      sum.copying += line.copying;
      sum.stalled += line.stalled;
      total += line.working + line.stalled;
    }
  }
  Table table{"Cycles by source line on " + trace.devices[device].title(),
              {"line", "share", "working", "stalled", "copying", "source"},
              {},
              "The share is of working and stalled cycles. Copies run beside both."};
  for (const auto& [place, sum] : sums)
    table.rows.push_back({{fmt::format("{}:{}", sum.file.substr(sum.file.rfind('/') + 1), sum.line)},
                          share_cell(sum.working + sum.stalled, total),
                          count_cell(sum.working),
                          count_cell(sum.stalled),
                          count_cell(sum.copying),
                          {sum.text}});
  sort_by(table, 1);
  return table;
}

std::vector<std::string> headlines(const Trace& trace) {
  std::vector<std::string> lines = {fmt::format("The program {} after {}.", trace.ending, time_text(trace.length))};
  if (trace.processes.empty()) lines.emplace_back("It made no call to Tegula.");
  trace.each_span([&](const Trace::Process& /*process*/, const Trace::Span& span) {
    constexpr size_t most_listed = 8;
    if (!span.is_unfinished || lines.size() > most_listed) return;
    lines.push_back(fmt::format("The {} {}{} did not finish.", span.category, span.name,
                                span.detail.empty() ? "" : " (" + span.detail + ")"));
  });
  lines.insert(lines.end(), trace.notes.begin(), trace.notes.end());
  return lines;
}

}  // namespace tegula::cli
