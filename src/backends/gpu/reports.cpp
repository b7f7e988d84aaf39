#include "backends/gpu/reports.hpp"

#include "backends/gpu/codegen/arithmetic.hpp"
#include "backends/gpu/codegen/ops.hpp"
#include "runtime/launch/reports.hpp"

namespace tegula::gpu {

using namespace ir;

// A launch that no host waits for has no report. A fault then ends the CUDA context, as PyTorch's own do.
void define_fault(Source& out) {
  const std::string_view assertion =
      out.dialect.is_cuda() ? "  assert(report && \"a check has failed, as for an index that is out of range\");\n"
                            : "";
  out.define("fault", fmt::format(R"(FUNCTION boolean fault(GLOBAL i64* report, u32 step, i64 site, i64 task) {{
{}  if (compare_swap_u32((GLOBAL u32*)(report + {}), 0, step) != 0) return 0;
  report[{}] = site;
  report[{}] = task;
  return 1;
}}
)",
                                  assertion, +fault_step, +fault_site, +fault_task));
}

Text check_fails(Tiles& tiles, const Op& check) {
  const Value* mask = check.operands[0];
  if (is_single(mask)) return '!' + tiles.single(mask);
  const Text flag = tiles.out.variable("boolean", "fails", 1);
  tiles.out.line("{}[0] = 0;", flag);
  tiles.each(tiles.layout_of(mask), mask->shape(),
             [&](const Point& point) { tiles.out.line("{}[0] |= !{};", flag, tiles.element(mask, point)); });
  return in_any_thread(tiles, flag);
}

void emit_print(Tiles& tiles, const Op& print) {
  Source& out = tiles.out;
  int64_t words = 3;
  Accesses reads;
  for (const Value* operand : print.operands) {
    words += element_count(operand->shape());
    reads.push_back({tiles.stage(operand).area, false});
  }
  const auto add_to_report = [&] {
    const Text next = out.variable("i64", "next");
    out.line("{} = {} + add_atomically((GLOBAL u32*)(report + {}), {}U);", next, +first_print, +printed_words, words);
    out.when(fmt::format("{} + {} <= {}", next, words, report_words), [&] {
      out.line("report[{0}++] = step, report[{0}++] = {1}, report[{0}++] = task;", next, print.attributes[0]);
      for (const Value* operand : print.operands)
        tiles.each_in_order(operand->shape(), [&](const Point& point) {
          out.line("report[{}++] = {};", next, bits_of(tiles.stage(operand).at(point), operand->dtype()));
        });
    });
  };
  // The first test keeps the count from wrapping.
  const Text has_room = fmt::format("report[{}] <= {}", +printed_words, report_words);
  out.accessing(reads, [&] { out.when(both(tiles.is_first_thread(), has_room), add_to_report); });
}

void read_report(std::span<const Word> report, std::span<const runtime::Launch* const> steps) {
  std::exception_ptr first_stop;  // what the other tasks have printed comes out before it
  for (auto next = report.begin() + first_print; report.end() - next >= 3 && *next != 0;) {
    const runtime::Launch& launch = *steps[*next++ - 1];
    const int64_t site = *next++, task = *next++;
    std::vector<std::vector<Word>> values;
    for (const Value* operand : runtime::site_op(launch.executable->module, site).operands) {
      values.emplace_back(element_count(operand->shape()));
      for (Word& word : values.back()) word = read_word(reinterpret_cast<const std::byte*>(&*next++), operand->dtype());
    }
    try {
      runtime::print_site(launch, site, task, values);
    } catch (const Error&) {
      if (!first_stop) first_stop = std::current_exception();
    }
  }
  if (first_stop) std::rethrow_exception(first_stop);
  if (report[fault_step] != 0) {
    const runtime::Launch& launch = *steps[report[fault_step] - 1];
    const int64_t site = report[fault_site], task = report[fault_task], state = report[missing_state];
    if (site >= 0) runtime::fail_check(launch, site, task);
    if (site <= deadlock_site)
      runtime::fail_deadlock(launch, {task, (deadlock_site - site) / 2},
                             {report[missing_task], state == has_ended ? -1 : state / 2});
    fail(ErrorKind::unsupported, "kernel \"{}\" copies between views that may overlap, which a GPU does up to {} bytes",
         launch.executable->module.kernel.name, staging_bytes);
  }
  if (first_print + report[printed_words] > report_words)
    fail(ErrorKind::device, "a GPU can print and dump {} elements in one submit, and the rest are lost", report_words);
}

}  // namespace tegula::gpu
