#include "image_input.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "image.hpp"
#include "tegula/error.hpp"
#include "tensor.hpp"

namespace tegula::cli {
namespace {

constexpr std::array imagenet_means = {0.485f, 0.456f, 0.406f};
constexpr std::array imagenet_deviations = {0.229f, 0.224f, 0.225f};

bool is_fixed(const Extent& extent) { return extent.value >= 0; }

// How surely the axis is that of the channels; 0 if it cannot be.
int likeness_to_channels(const Extent& extent) {
  if (is_fixed(extent)) return extent.value == 1 || extent.value == 3 ? 3 : 0;
  std::string name = extent.name;
  for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return name == "c" || name.find("chan") != name.npos ? 2 : 1;
}

struct Axes {
  bool channels_first;
  int channels;
  Extent height;
  Extent width;
};

std::optional<Axes> image_axes(std::vector<Extent> shape) {
  if (shape.size() == 4 && (shape[0].value == 1 || !is_fixed(shape[0]))) shape.erase(shape.begin());
  if (shape.size() != 3 || std::ranges::count(shape, 0, &Extent::value) > 0) return {};
  const int first = likeness_to_channels(shape[0]), last = likeness_to_channels(shape[2]);
  if (first == 0 && last == 0) return {};
  if (first >= last) return Axes{true, shape[0].value == 1 ? 1 : 3, shape[1], shape[2]};
  return Axes{false, shape[2].value == 1 ? 1 : 3, shape[0], shape[1]};
}

// What the model leaves open comes from the image, in its own proportions.
std::pair<std::int64_t, std::int64_t> height_and_width(const Axes& axes, const Image& image) {
  const auto in_proportion = [](const Extent& fixed, double ratio) {
    return static_cast<std::int64_t>(std::clamp(std::round(fixed.value * ratio), 1.0, 0x1p62));
  };
  const double aspect = static_cast<double>(image.width()) / image.height();
  if (is_fixed(axes.height))
    return {axes.height.value, is_fixed(axes.width) ? axes.width.value : in_proportion(axes.height, aspect)};
  if (is_fixed(axes.width)) return {in_proportion(axes.width, 1 / aspect), axes.width.value};
  const std::int64_t shorter = std::min(image.height(), image.width());
  if (!axes.height.name.empty() && axes.height.name == axes.width.name) return {shorter, shorter};
  return {image.height(), image.width()};
}

}  // namespace

Buffer read_image_input(InputFile& file, const TensorInfo& input, bool normalise) {
  const auto refuse = [&](std::string_view need) {
    return Error(ErrorKind::argument,
                 fmt::format("{}: {}, but the input '{}' is {}", file.path(), need, input.name, type_text(input)));
  };
  const std::optional<Axes> axes = image_axes(input.shape);
  if (!axes) throw refuse("an image needs the axes NCHW, NHWC, CHW or HWC, with a batch of 1 and 1 or 3 channels");
  if (!is_floating(input.dtype) && input.dtype != u8) throw refuse("an image needs a floating type or u8");
  if (normalise && (input.dtype == u8 || axes->channels != 3))
    throw refuse("--normalize imagenet needs a floating type and 3 channels");

  const Image image(file, axes->channels);
  const auto [height, width] = height_and_width(*axes, image);
  const std::int64_t channels = axes->channels;
  Shape shape = axes->channels_first ? Shape{channels, height, width} : Shape{height, width, channels};
  if (input.shape.size() == 4) shape.insert(shape.begin(), 1);
  require_memory(byte_count(f64, shape).value_or(SIZE_MAX), fmt::format("the input '{}'", input.name));

  const std::vector<float> pixels = image.resized(height, width);
  std::vector<float> values(pixels.size());
  for (std::int64_t at = 0; at < std::ssize(pixels); ++at) {
    const std::int64_t pixel = at / channels, channel = at % channels;
    float& value = values[axes->channels_first ? channel * height * width + pixel : at];
    value = input.dtype == u8 ? std::round(pixels[at] * 255) : pixels[at];
    if (normalise) value = (value - imagenet_means[channel]) / imagenet_deviations[channel];
  }
  Buffer result = converted(Buffer(std::move(values), shape), input.dtype, file.path());

  const bool is_resized = height != image.height() || width != image.width();
  note(
      "{}: {}x{} pixels{}, {}{}\n  '{}' is {}: {}{}, {}, scaled from 0 to {}{}", file.path(), image.width(),
      image.height(), image.was_turned() ? " once turned upright" : "",
      is_resized ? fmt::format("resized to {}x{}", width, height) : "not resized",
      is_fixed(axes->height) && is_fixed(axes->width) ? "" : "; the model leaves the size open, and --shape chooses it",
      input.name, type_text(result), input.shape.size() == 4 ? "N" : "", axes->channels_first ? "CHW" : "HWC",
      channels == 1 ? "grey" : "RGB", input.dtype == u8 ? 255 : 1,
      normalise ? fmt::format(", less ImageNet's means [{}], over its deviations [{}]", fmt::join(imagenet_means, ", "),
                              fmt::join(imagenet_deviations, ", "))
                : "");
  return result;
}

}  // namespace tegula::cli
