#include "page.hpp"

#include <algorithm>
#include <set>

namespace tegula::cli {
namespace {

constexpr size_t most_drawn_kernels = 3;
constexpr size_t copies_in_a_close_up = 14;

constexpr std::string_view head = R"(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<style>
body { font: 14px/1.45 system-ui, sans-serif; color: #1f2937; background: #fff; max-width: 1160px; margin: 24px auto; padding: 0 16px }
h1 { font-size: 20px; overflow-wrap: anywhere }
h2 { font-size: 17px; margin-top: 32px }
h3 { font-size: 14px; margin: 20px 0 4px; overflow-wrap: anywhere }
.table { max-height: 520px; overflow: auto }
table { border-collapse: collapse; font-size: 13px }
th, td { padding: 3px 8px; text-align: left; border-bottom: 1px solid #e5e7eb; vertical-align: top; white-space: nowrap }
th { position: sticky; top: 0; background: #f3f4f6 }
th button { all: unset; cursor: pointer }
th button:focus-visible { outline: 2px solid #5b9be0 }
th[aria-sort=ascending]::after { content: " ↑" }
th[aria-sort=descending]::after { content: " ↓" }
td { max-width: 240px; overflow: hidden; text-overflow: ellipsis }
td:last-child:not(.number) { width: 100%; max-width: 0; min-width: 70px }
td.open { white-space: normal; overflow-wrap: anywhere }
.number { text-align: right; font-variant-numeric: tabular-nums }
.remark, .legend { color: #566070; font-size: 12px; margin: 6px 0 }
.legend span { margin-right: 14px; white-space: nowrap; display: inline-block }
.legend i { display: inline-block; width: 10px; height: 10px; margin-right: 5px }
svg { width: 100%; font-size: 11px }
svg text { fill: #374151 }
.lane { text-anchor: end }
.middle { text-anchor: middle }
svg .name { fill: #111827; pointer-events: none }
.grid { stroke: #e5e7eb }
.roof { stroke: #1f2937; stroke-width: 1.5; fill: none }
circle { fill: #3b82d6; fill-opacity: .5; stroke: #1d5fa8 }
.room { fill: #f3f4f6 }
.used { fill: #8fa3bf }
</style>
)";

constexpr std::string_view script = R"js(<script>
for (const header of document.querySelectorAll("th")) header.onclick = () => {
  const isNumber = header.classList.contains("number"), before = header.getAttribute("aria-sort");
  const sign = (before ? before === "ascending" : isNumber) ? -1 : 1;
  for (const other of header.parentNode.cells) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const body = header.closest("table").tBodies[0], cell = row => row.cells[header.cellIndex];
  const compare = (a, b) => isNumber ? a.dataset.value - b.dataset.value
                                     : a.textContent.localeCompare(b.textContent, "en", {numeric: true});
  for (const row of [...body.rows].sort((a, b) => sign * compare(cell(a), cell(b)))) body.append(row);
};
for (const cell of document.querySelectorAll("td:not(.number)")) {
  cell.title = cell.textContent;
  cell.onclick = () => cell.classList.toggle("open");
}
</script>
</html>
)js";

// `picture` goes between the title and the rows.
void add_table(Markup& page, const Table& table, const Markup& picture = {}) {
  if (table.rows.empty()) return;
  page.add("<h2>{}</h2>\n", table.title);
  page.add_markup(picture);
  page.add(R"(<div class="table"><table><thead><tr>)");
  for (size_t column = 0; column < table.columns.size(); ++column)
    page.add(R"(<th class="{}"><button>{}</button></th>)", table.rows[0][column].number ? "number" : "",
             table.columns[column]);
  page.add("</tr></thead><tbody>\n");
  for (const auto& row : table.rows) {
    page.add("<tr>");
    for (const auto& [text, number] : row) {
      if (number) page.add(R"(<td class="number" data-value="{}">{}</td>)", *number, text);
      else page.add("<td>{}</td>", text);
    }
    page.add("</tr>\n");
  }
  page.add("</tbody></table></div>\n<p class=\"remark\">{}</p>\n", table.remark);
}

bool is_of_a_core(const Trace::Lane& lane) { return lane.name.starts_with("core "); }

// From the last launch back, until a kernel comes again. For a model that is its last run.
void add_last_round(Markup& page, const Window& whole) {
  std::vector<const Trace::Span*> launches;
  for (const Trace::Lane* lane : whole.lanes)
    for (const Trace::Span& span : lane->spans)
      if (span.kernel) launches.push_back(&span);
  if (launches.empty()) return;
  std::ranges::sort(launches, std::greater(), &Trace::Span::start);
  Window round{whole.process, whole.lanes, 0, launches[0]->end()};
  std::set<std::optional<size_t>> seen;
  for (auto launch = launches.begin(); launch != launches.end() && seen.insert((*launch)->kernel).second; ++launch)
    round.start = (*launch)->start;
  if (seen.size() < 2 || (round.end - round.start) * 2 > whole.end - whole.start) return;
  page.add("<h3>The last launch of each kernel, from {}</h3>\n", time_text(round.start));
  draw_timeline(page, round);
}

void add_first_core(Markup& page, Window window) {
  std::erase_if(window.lanes, [&](const Trace::Lane* lane) {
    return std::ranges::none_of(
        lane->spans, [&](const Trace::Span& span) { return span.start < window.end && span.end() > window.start; });
  });
  if (window.lanes.empty()) return;
  const std::string core = window.lanes[0]->name + ' ';
  const size_t all_lanes = window.lanes.size();
  std::erase_if(window.lanes, [&](const Trace::Lane* lane) { return !(lane->name + ' ').starts_with(core); });
  std::vector<double> ends;
  for (const Trace::Lane* lane : window.lanes)
    for (const Trace::Span& span : lane->spans)
      if (span.category == "copy" && span.start >= window.start && span.end() <= window.end) ends.push_back(span.end());
  std::ranges::sort(ends);
  if (ends.size() > 2 * copies_in_a_close_up) window.end = ends[copies_in_a_close_up];
  else if (window.lanes.size() * 2 >= all_lanes) return;
  page.add("<h3>Its start on {}</h3>\n", core);
  draw_timeline(page, window);
}

void add_launch(Markup& page, const Trace& trace, const KernelSum& kernel) {
  bool is_drawn = false;
  trace.each_span([&](const Trace::Process& process, const Trace::Span& span) {
    if (is_drawn || !span.kernel || span.lanes.empty() || span.lanes == "none" ||
        !is_same_kernel(trace.kernels[*span.kernel], *kernel.first))
      return;
    is_drawn = true;
    Window window{process, {}, span.start, span.end(), trace.kernels[*span.kernel].capacities};
    for (const Trace::Lane& lane : process.lanes)
      if (is_of_a_core(lane)) window.lanes.push_back(&lane);
    page.add("<h2>Inside {} on {}: {}, modelled</h2>\n", kernel.title(), process.name, time_text(span.length));
    if (span.lanes != "whole")
      page.add("<p class=\"remark\">The lanes hold only the first part of so long a launch.</p>\n");
    draw_timeline(page, window);
    add_first_core(page, window);
  });
}

void add_timeline(Markup& page, const Trace::Process& process) {
  Window whole{process, {}, 0, 0};
  for (const Trace::Lane& lane : process.lanes) {
    if (is_of_a_core(lane)) continue;
    whole.lanes.push_back(&lane);
    for (const Trace::Span& span : lane.spans) whole.end = std::max(whole.end, span.end());
  }
  if (process.is_modelled) page.add("<h2>Timeline of {}, modelled</h2>\n", process.name);
  else page.add("<h2>Timeline of the host</h2>\n");
  draw_timeline(page, whole);
  add_last_round(page, whole);
}

}  // namespace

std::string page_of(const Trace& trace) {
  Markup page;
  page.add("<title>Profile of {0}</title>\n<h1>{0}</h1>\n", trace.command);
  for (const std::string& line : headlines(trace)) page.add("<p>{}</p>\n", line);
  for (size_t index = 0; index < trace.devices.size(); ++index) {
    const Trace::Device& device = trace.devices[index];
    const std::vector<KernelSum> kernels = sum_kernels(trace, index);
    Markup roofline, bars;
    draw_roofline(roofline, device, kernels);
    add_table(page, kernel_table(device, kernels), roofline);
    draw_cycles(bars, kernels);
    add_table(page, cycle_table(device, kernels), bars);
    for (size_t rank = 0; rank < std::min(kernels.size(), most_drawn_kernels); ++rank)
      add_launch(page, trace, kernels[rank]);
    add_table(page, line_table(trace, index));
  }
  for (const Trace::Process& process : trace.processes) add_timeline(page, process);
  page.add("<p class=\"remark\">To zoom, open the trace itself in Perfetto.</p>\n");
  add_table(page, call_table(trace));
  add_table(page, transfer_table(trace));
  return fmt::format("{}{}{}", head, page.text(), script);
}

}  // namespace tegula::cli
