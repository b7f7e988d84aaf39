// tegula report

#include <algorithm>
#include <filesystem>

#include "../commands.hpp"
#include "../io.hpp"
#include "page.hpp"
#include "summary.hpp"

namespace tegula::cli {
namespace {

constexpr size_t most_source_lines = 15, longest_name = 40;

// A name must not start a line of its own.
std::string on_one_line(std::string text) {
  std::ranges::replace(text, '\n', ' ');
  return text;
}

void print(const Table& table) {
  if (table.rows.empty()) return;
  std::vector<std::string> lines(table.rows.size() + 1);
  for (size_t column = 0; column < table.columns.size(); ++column) {
    std::vector<std::string> texts = {table.columns[column]};
    for (const auto& row : table.rows) texts.push_back(on_one_line(row[column].text));
    if (column == 0)
      for (std::string& text : texts) text = shortened(text, longest_name);
    const size_t width = std::ranges::max(texts, {}, &std::string::size).size();
    for (size_t row = 0; row < lines.size(); ++row)
      lines[row] += table.rows[0][column].number ? fmt::format("  {:>{}}", texts[row], width)
                                                 : fmt::format("  {:{}}", texts[row], width);
  }
  say("\n{}", table.title);
  for (const std::string& line : lines) say("{}", line.substr(0, line.find_last_not_of(' ') + 1));
  if (!table.remark.empty()) say("  {}", table.remark);
}

void print_summary(const Trace& trace) {
  print(call_table(trace));
  for (size_t device = 0; device < trace.devices.size(); ++device) {
    const std::vector<KernelSum> kernels = sum_kernels(trace, device);
    print(kernel_table(trace.devices[device], kernels));
    print(cycle_table(trace.devices[device], kernels));
    Table lines = line_table(trace, device);
    lines.rows.resize(std::min(lines.rows.size(), most_source_lines));
    print(lines);
  }
  print(transfer_table(trace));
}

void print_timeline(const Trace::Process& process) {
  std::vector<std::pair<const Trace::Span*, const Trace::Lane*>> spans;
  for (const Trace::Lane& lane : process.lanes)
    for (const Trace::Span& span : lane.spans)
      if (span.category == "call" || span.category == "kernel" || span.category == "transfer")
        spans.emplace_back(&span, &lane);
  std::ranges::stable_sort(spans, {}, [](const auto& entry) { return entry.first->start; });
  say("\n{}{}\n{:>14}  {:>9}  {:10}  call", on_one_line(process.name), process.is_modelled ? ", in modelled time" : "",
      "start, ms", "time", "thread");
  for (const auto& [span, lane] : spans) {
    const std::string detail = span->category == "transfer" ? bytes_text(span->bytes) : span->detail;
    say("{:14.4f}  {:>9}  {:10}  {:{}}{}{}{}{}", span->start / 1e3, time_text(span->length), lane->name, "",
        2 * span->depth, span->kernel ? "kernel " : "", on_one_line(span->name),
        detail.empty() ? "" : " (" + on_one_line(detail) + ")", span->is_unfinished ? ", unfinished" : "");
  }
}

}  // namespace

void report(const Arguments& arguments) {
  const Trace trace = read_trace(arguments.file);
  if (std::error_code ignored; std::filesystem::equivalent(arguments.file, arguments.output_file, ignored))
    throw UsageError("--html names the trace itself");
  if (!arguments.output_file.empty()) OutputFile(arguments.output_file).write(page_of(trace));
  say("{}", on_one_line(trace.command));
  for (const std::string& line : headlines(trace)) say("{}", on_one_line(line));
  if (arguments.timeline) std::ranges::for_each(trace.processes, print_timeline);
  else print_summary(trace);
}

}  // namespace tegula::cli
