#include "runtime/progress.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <atomic>

#include "base/settings.hpp"

namespace tegula::runtime {
namespace {

constexpr std::chrono::milliseconds patience{500};
constexpr const char* erase_line = "\r\x1b[K";

std::atomic<bool> is_line_taken = false;

bool may_show() {
  static const bool may =
      isatty(STDERR_FILENO) != 0 && environment_flag("TEGULA_PROGRESS", true) && environment_text("TERM") != "dumb";
  return may;
}

}  // namespace

Progress::Progress(std::string work, size_t total)
    : work_(std::move(work)), total_(total), has_line_(may_show() && !is_line_taken.exchange(true)) {}

Progress::~Progress() {
  if (is_shown_) std::fputs(erase_line, stderr);
  if (has_line_) is_line_taken = false;
}

void Progress::step() {
  if (!has_line_) return;
  const std::lock_guard lock(mutex_);
  ++done_;
  if (std::chrono::steady_clock::now() - start_ < patience) return;
  is_shown_ = true;
  const std::string total = total_ == 0 ? "" : fmt::format(" of {}", total_);
  std::fputs(fmt::format("{}tegula: {}: {}{}", erase_line, work_, done_, total).c_str(), stderr);
}

}  // namespace tegula::runtime
