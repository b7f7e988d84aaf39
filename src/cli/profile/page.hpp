#pragma once

// The page of `tegula report --html`.

#include "markup.hpp"
#include "summary.hpp"

namespace tegula::cli {

std::string page_of(const Trace& trace);

// ---- Its pictures

inline constexpr double picture_width = 1160;

void draw_roofline(Markup& page, const Trace::Device& device, const std::vector<KernelSum>& kernels);
// A bar for each kernel, divided by what its cycles went to.
void draw_cycles(Markup& page, const std::vector<KernelSum>& kernels);

// A part of a process's timeline.
struct Window {
  const Trace::Process& process;
  std::vector<const Trace::Lane*> lanes;
  double start, end;
  Trace::Amounts capacities = {};  // of the memories whose use is drawn too
};

void draw_timeline(Markup& page, const Window& window);
std::string_view colour_of(std::string_view name);
void draw_legend(Markup& page, const std::vector<std::string>& names);

}  // namespace tegula::cli
