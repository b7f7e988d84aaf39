#include "backends/cpu/weight_fetcher.hpp"

#include <algorithm>
#include <bit>

#include "runtime/launch/program.hpp"

namespace tegula::cpu {
namespace {

constexpr size_t farthest_launch = 4;
// Well within a second-level cache, whose other contents the next phase needs too.
constexpr int64_t most_bytes = 128 << 10;
constexpr int64_t line_bytes = 64, lines_at_once = 4;

}  // namespace

WeightFetcher::WeightFetcher(std::span<const runtime::Launch> coming, int thread, int threads) {
  for (const runtime::Launch& launch : coming.first(std::min(coming.size(), farthest_launch))) {
    const ir::Module& module = launch.executable->module;
    const auto packed = std::ranges::find(module.parameters, ir::Layout::panels, &ir::Parameter::layout);
    if (packed == module.parameters.end() || std::ranges::count(launch.tasks, 0) > 0) continue;
    const auto index = static_cast<size_t>(packed - module.parameters.begin());
    const ir::Type& type = module.kernel.body->argument(index)->type;
    if (type.rank() != 2) return;
    const std::span words = std::span(launch.words).subspan(runtime::first_word(module, index));
    const int64_t panels = words[2] / packed->panel, panel_bytes = words[1] * packed->panel * bytes_of(type.dtype);
    const int64_t first = panels * thread / threads, last = panels * (thread + 1) / threads;
    next_ = std::bit_cast<const std::byte*>(words[0]) + first * panel_bytes;
    end_ = next_ + std::min((last - first) * panel_bytes, most_bytes);
    return;
  }
}

bool WeightFetcher::fetch_some() {
  if (end_ - next_ < lines_at_once * line_bytes) return false;
  for (int64_t line = 0; line < lines_at_once; ++line, next_ += line_bytes) __builtin_prefetch(next_, 0, 2);
  return true;
}

}  // namespace tegula::cpu
