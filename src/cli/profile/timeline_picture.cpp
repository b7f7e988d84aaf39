#include <algorithm>
#include <cmath>

#include "page.hpp"

namespace tegula::cli {
namespace {

constexpr double label_width = 130, lane_width = picture_width - label_width - 10, axis_height = 22;
constexpr double tall_row = 18, short_row = 11, memory_height = 46;
// Narrower spans only shade their pixel.
constexpr double least_width = 1.5;
constexpr double letter_width = 6.2;

std::string kind_of(const Trace::Span& span) {
  return span.category == "call" || span.category == "kernel" || span.category == "transfer" ? span.category
                                                                                             : span.name;
}

class Picture {
 public:
  explicit Picture(const Window& window)
      : window_(window), scale_(lane_width / std::max(window.end - window.start, 1e-3)) {}

  void draw(Markup& page) {
    const double row = window_.lanes.size() > 24 ? short_row : tall_row;
    for (const Trace::Lane* lane : window_.lanes) draw_lane(*lane, row);
    for (const auto& [memory, capacity] : window_.capacities) draw_occupancy(memory + " memory", capacity);
    page.add(R"svg(<svg class="timeline" viewBox="0 0 {} {:.0f}">)svg", picture_width, y_ + 4);
    draw_axis(page);
    page.add_markup(body_);
    page.add("</svg>\n");
    draw_legend(page, kinds_);
  }

 private:
  double x_of(double time) const { return std::clamp((time - window_.start) * scale_, 0.0, lane_width); }

  void draw_axis(Markup& page) const {
    const double rough = lane_width / scale_ / 8, power = std::pow(10, std::floor(std::log10(rough)));
    const double step = power * (rough > 5 * power ? 10 : rough > 2 * power ? 5 : 2);
    for (int tick = 0; tick * step * scale_ < lane_width - 40; ++tick)
      page.add(R"svg(<path class="grid" d="M{0:.1f} 4V{1:.0f}"/><text x="{0:.1f}" dx="3" y="13">{2}</text>)svg",
               label_width + tick * step * scale_, y_, tick == 0 ? "0" : time_text(tick * step));
  }

  void draw_lane(const Trace::Lane& lane, double row) {
    std::vector<std::vector<const Trace::Span*>> rows;
    for (const Trace::Span& span : lane.spans) {
      if (span.end() <= window_.start || span.start >= window_.end) continue;
      rows.resize(std::max(rows.size(), span.depth + 1));
      rows[span.depth].push_back(&span);
      if (std::ranges::count(kinds_, kind_of(span)) == 0) kinds_.push_back(kind_of(span));
    }
    if (rows.empty()) return;
    if (lane.name.starts_with("core ") && lane.name.find(' ', 5) == std::string::npos) y_ += 5;
    body_.add(R"svg(<text class="lane" x="{}" y="{:.1f}">{}</text>)svg", label_width - 6, y_ + row / 2 + 3, lane.name);
    for (const auto& spans : rows) {
      draw_row(spans, row - 1);
      y_ += row;
    }
  }

  void draw_row(const std::vector<const Trace::Span*>& spans, double height) {
    std::map<int, std::map<std::string_view, double>> pixels;
    for (const Trace::Span* span : spans) {
      const double left = x_of(span->start), right = x_of(span->end());
      if (right - left >= least_width) draw_span(*span, left, right - left, height);
      else
        for (auto pixel = static_cast<int>(left); pixel < right; ++pixel)
          pixels[pixel][colour_of(kind_of(*span))] += std::min(right, pixel + 1.0) - std::max<double>(left, pixel);
    }
    // Each colour's height is its share of the pixel. One path for each keeps the page small.
    std::map<std::string_view, std::string> paths;
    for (const auto& [pixel, shares] : pixels)
      for (double bottom = y_ + height; const auto& [colour, share] : shares) {
        paths[colour] += fmt::format("M{:.1f} {:.1f}v-{:.1f}", label_width + pixel + 0.5, bottom, share * height);
        bottom -= share * height;
      }
    for (const auto& [colour, path] : paths) body_.add(R"svg(<path stroke="{}" d="{}"/>)svg", colour, path);
  }

  void draw_span(const Trace::Span& span, double left, double width, double height) {
    const std::string title = span.detail.empty() ? span.name : fmt::format("{} ({})", span.name, span.detail);
    body_.add(R"svg(<rect x="{:.1f}" y="{:.1f}" width="{:.1f}" height="{}" fill="{}"><title>{}: {}</title></rect>)svg",
              label_width + left, y_, width - (width > 4 ? 0.6 : 0), height, colour_of(kind_of(span)), title,
              time_text(span.length));
    if (height < short_row) return;
    for (const std::string& text : {title, span.name, shortened(span.name, 14)})
      if (static_cast<double>(text.size()) * letter_width + 6 < width)
        return body_.add(R"svg(<text class="name" x="{:.1f}" y="{:.1f}">{}</text>)svg", label_width + left + 3,
                         y_ + height - 5, text);
  }

  void draw_occupancy(const std::string& memory, double capacity) {
    const auto found = window_.process.occupancy.find(memory);
    if (found == window_.process.occupancy.end() || capacity <= 0) return;
    const double top = y_ + 8, bottom = y_ = top + memory_height;
    // The highest in each pixel, so that no peak is lost.
    std::vector<double> peaks(static_cast<size_t>(lane_width) + 1);
    const auto& changes = found->second;
    for (size_t index = 0; index + 1 < changes.size(); ++index) {
      const double left = x_of(changes[index].first), right = x_of(changes[index + 1].first);
      for (auto pixel = static_cast<size_t>(left); left < right && static_cast<double>(pixel) < right; ++pixel)
        peaks[pixel] = std::max(peaks[pixel], changes[index].second);
    }
    std::string path = fmt::format("M{} {:.1f}", label_width, bottom);
    for (size_t pixel = 0; pixel < peaks.size(); ++pixel)
      if (pixel == 0 || peaks[pixel] != peaks[pixel - 1])
        path += fmt::format("H{}V{:.1f}", label_width + static_cast<double>(pixel),
                            bottom - std::min(peaks[pixel] / capacity, 1.0) * memory_height);
    body_.add(
        R"svg(<rect class="room" x="{}" y="{:.1f}" width="{}" height="{}"/><path class="used" d="{}V{:.1f}z"/>)svg",
        label_width, top, lane_width, memory_height, path, bottom);
    body_.add(
        R"svg(<text class="lane" x="{0}" y="{1:.1f}">{2}</text><text class="lane" x="{0}" y="{1:.1f}" dy="14">{3} of {4}</text>)svg",
        label_width - 6, top + 19, memory, bytes_text(std::ranges::max(peaks)), bytes_text(capacity));
  }

  const Window& window_;
  double scale_, y_ = axis_height;
  Markup body_;
  std::vector<std::string> kinds_;
};

}  // namespace

// Work is cool, and stalls are warm.
std::string_view colour_of(std::string_view name) {
  static const std::map<std::string_view, std::string_view> colours = {{"call", "#cbd5e1"},
                                                                       {"kernel", "#7fb3e6"},
                                                                       {"transfer", "#7ccba2"},
                                                                       {"copy", "#7ccba2"},
                                                                       {"mma", "#5b9be0"},
                                                                       {"vector ops", "#a5cdf2"},
                                                                       {"vector and matrix ops", "#5b9be0"},
                                                                       {"scalar code", "#9d8fd6"},
                                                                       {"waiting for a copy", "#f28b6e"},
                                                                       {"waiting for an async", "#f5b86b"},
                                                                       {"waiting for an engine", "#f0d868"},
                                                                       {"waiting at a barrier", "#e88bbd"},
                                                                       {"scalar access to DRAM", "#c9796b"},
                                                                       {"starting a task", "#b8a690"}};
  const auto found = colours.find(name);
  return found != colours.end() ? found->second : "#e2e5ea";
}

void draw_legend(Markup& page, const std::vector<std::string>& names) {
  page.add(R"(<p class="legend">)");
  for (const std::string& name : names)
    page.add(R"(<span><i style="background:{}"></i>{}</span>)", colour_of(name), name);
  page.add("</p>\n");
}

void draw_timeline(Markup& page, const Window& window) { Picture(window).draw(page); }

}  // namespace tegula::cli
