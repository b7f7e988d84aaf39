// The roofline, and the bars of a simulated device's cycles.

#include <algorithm>
#include <cmath>

#include "page.hpp"

namespace tegula::cli {
namespace {

constexpr double left = 64, right = picture_width - 20, top = 14, bottom = 350;
constexpr size_t most_labels = 5, most_bars = 12;

// Whole powers of ten around some values.
struct Scale {
  Scale(const std::vector<double>& values, double first_place, double last_place)
      : low(static_cast<int>(std::floor(std::log10(std::ranges::min(values)) - 0.1))),
        high(static_cast<int>(std::ceil(std::log10(std::ranges::max(values)) + 0.1))),
        first(first_place),
        last(last_place) {}

  double operator()(double value) const { return first + (last - first) * (std::log10(value) - low) / (high - low); }

  int low, high;
  double first, last;
};

std::string power_text(int power) { return fmt::format("{:.{}f}", std::pow(10, power), std::max(-power, 0)); }

}  // namespace

void draw_roofline(Markup& page, const Trace::Device& device, const std::vector<KernelSum>& kernels) {
  const auto is_usable = [](double value) { return value > 1e-12 && value < 1e12; };
  const auto intensity = [](const KernelSum& kernel) { return kernel.operations / kernel.bytes; };
  const auto rate = [](const KernelSum& kernel) { return kernel.operations / kernel.finished_time / 1e3; };
  const double bandwidth = device.bytes_per_second / 1e9;
  std::vector<const KernelSum*> points;
  std::vector<double> intensities, rates;
  for (const KernelSum& kernel : kernels) {
    if (!is_usable(intensity(kernel)) || !is_usable(rate(kernel))) continue;
    points.push_back(&kernel);
    intensities.push_back(intensity(kernel));
    rates.push_back(rate(kernel));
  }
  Trace::Amounts roofs;
  for (const auto& [type, peak] : device.operations_per_second) {
    if (!is_usable(peak / 1e9) || !is_usable(bandwidth)) continue;
    roofs.emplace_back(type, peak / 1e9);
    intensities.insert(intensities.end(), {peak / 1e9 / bandwidth, peak / 1e9 / bandwidth / 3});
    rates.push_back(peak / 1e9);
  }
  if (points.empty() || roofs.empty()) return;
  const Scale x(intensities, left, right), y(rates, bottom, top);

  page.add(R"svg(<svg class="roofline" viewBox="0 0 {} {}">)svg", picture_width, bottom + 40);
  for (int power = x.low; power <= x.high; ++power)
    page.add(
        R"svg(<path class="grid" d="M{0:.1f} {1}V{2}"/><text class="middle" x="{0:.1f}" y="{2}" dy="15">{3}</text>)svg",
        x(std::pow(10, power)), top, bottom, power_text(power));
  for (int power = y.low; power <= y.high; ++power)
    page.add(
        R"svg(<path class="grid" d="M{1} {0:.1f}H{2}"/><text class="lane" x="{1}" dx="-6" y="{0:.1f}" dy="4">{3}</text>)svg",
        y(std::pow(10, power)), left, right, power_text(power));
  page.add(R"svg(<text class="middle" x="{}" y="{}">FLOP for each byte</text>)svg", (left + right) / 2, bottom + 34);
  page.add(R"svg(<text class="middle" transform="translate(11 {}) rotate(-90)">GFLOP/s</text>)svg", (top + bottom) / 2);
  const double least = std::max(std::pow(10, x.low), std::pow(10, y.low) / bandwidth);
  for (const auto& [type, peak] : roofs)
    page.add(
        R"svg(<path class="roof" d="M{:.1f} {:.1f}L{:.1f} {:.1f}H{}"/><text class="lane" x="{}" y="{:.1f}">{}: {} GFLOP/s, {} GB/s</text>)svg",
        x(least), y(least * bandwidth), x(peak / bandwidth), y(peak), right, right - 4, y(peak) - 6, type,
        figure_text(peak), figure_text(bandwidth));

  std::vector<std::pair<double, double>> labels;
  for (const KernelSum* kernel : points) {
    const double at_x = x(intensity(*kernel)), at_y = y(rate(*kernel)),
                 radius = 3 + 7 * std::sqrt(kernel->time / points[0]->time);
    page.add(R"svg(<circle cx="{:.1f}" cy="{:.1f}" r="{:.1f}"><title>{}: {}, {} GFLOP/s</title></circle>)svg", at_x,
             at_y, radius, kernel->title(), time_text(kernel->time), figure_text(rate(*kernel)));
    const auto is_near = [&](const auto& other) {
      return std::abs(other.first - at_x) < 130 && std::abs(other.second - at_y) < 16;
    };
    if (labels.size() == most_labels || std::ranges::any_of(labels, is_near)) continue;
    labels.emplace_back(at_x, at_y);
    page.add(R"svg(<text class="middle" x="{:.1f}" y="{:.1f}">{}</text>)svg", at_x, at_y + radius + 12,
             shortened(kernel->first->name, 22));
  }
  page.add("</svg>\n<p class=\"remark\">A circle's size shows the kernel's time. Point at one for its name.</p>\n");
}

void draw_cycles(Markup& page, const std::vector<KernelSum>& kernels) {
  if (kernels.empty() || kernels[0].cycles.empty()) return;
  constexpr double row = 22, start = 260;
  const size_t count = std::min(kernels.size(), most_bars);
  std::vector<std::string> names;
  page.add(R"svg(<svg class="cycles" viewBox="0 0 {} {}">)svg", picture_width, row * static_cast<double>(count));
  for (size_t index = 0; index < count; ++index) {
    const double y = row * static_cast<double>(index);
    double total = 0, x = start;
    for (const auto& [name, cycles] : kernels[index].cycles) total += cycles;
    page.add(R"svg(<text class="lane" x="{}" y="{}">{}</text>)svg", start - 6, y + 14,
             shortened(kernels[index].title(), 38));
    for (const auto& [name, cycles] : kernels[index].cycles) {
      if (cycles <= 0) continue;
      if (std::ranges::count(names, name) == 0) names.push_back(name);
      const double width = (right - start) * cycles / total;
      page.add(
          R"svg(<rect x="{:.1f}" y="{}" width="{:.1f}" height="{}" fill="{}"><title>{}: {:.1f}%</title></rect>)svg", x,
          y, width, row - 3, colour_of(name), name, 100 * cycles / total);
      if (width > 40)
        page.add(R"svg(<text class="name" x="{:.1f}" y="{}">{:.0f}%</text>)svg", x + 4, y + 14, 100 * cycles / total);
      x += width;
    }
  }
  page.add("</svg>\n");
  draw_legend(page, names);
}

}  // namespace tegula::cli
