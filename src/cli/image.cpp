#include "image.hpp"

#include <stb/stb_image.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "image_outline.hpp"

namespace tegula::cli {
namespace {

constexpr std::int64_t max_pixels = 1 << 28;  // a phone's largest photograph has 200 million
constexpr std::size_t max_file_bytes = std::numeric_limits<int>::max();

// The weights of neighbouring pixels in one new pixel.
struct Taps {
  std::int64_t first;
  std::vector<float> weights;
};

std::vector<Taps> triangle_filter(std::int64_t from, std::int64_t to, bool mirrored) {
  const double scale = static_cast<double>(from) / to;
  const double reach = std::max(scale, 1.0);
  std::vector<Taps> filter;
  for (std::int64_t index = 0; index < to; ++index) {
    const double centre = (index + 0.5) * scale;
    Taps& taps = filter.emplace_back(Taps{std::max<std::int64_t>(std::llround(centre - reach), 0), {}});
    double total = 0;
    for (std::int64_t at = taps.first; at < std::min<std::int64_t>(std::llround(centre + reach), from); ++at)
      total += taps.weights.emplace_back(1 - std::abs(at + 0.5 - centre) / reach);
    for (float& weight : taps.weights) weight = static_cast<float>(weight / total);
  }
  if (mirrored) std::ranges::reverse(filter);
  return filter;
}

// Adds the weighted sum of some runs of `length` samples to `sum`.
template <class Sample>
void blend(const Sample* runs, std::int64_t length, const Taps& taps, float* sum) {
  const Sample* run = runs + taps.first * length;
  for (const float weight : taps.weights)
    for (std::int64_t at = 0; at < length; ++at) sum[at] += weight * *run++;
}

}  // namespace

bool is_image(std::string_view first_bytes) {
  return first_bytes.starts_with(jpeg_signature) || first_bytes.starts_with(png_signature);
}

Image::Image(InputFile& file, int channels) : channels_(channels) {
  const std::string bytes = file.size() > max_file_bytes ? "" : file.read(max_file_bytes);
  if (!file.read(1).empty()) file.reject("an image's file may have at most 2 GB");
  const ImageOutline outline = outline_of(bytes, file);
  if (outline.height > 0 && outline.width > max_pixels / outline.height)
    file.reject(fmt::format("the image has {}x{} pixels; the limit is {}", outline.width, outline.height, max_pixels));
  // Deflate shrinks 1,032 times at most, and a JPEG spends a bit on each block of 8x8.
  const std::int64_t pixels = outline.width * outline.height;
  if (pixels > std::ssize(bytes) * 8 * (bytes.starts_with(png_signature) ? 1032 : 64))
    file.reject(fmt::format("damaged: {} bytes cannot hold {}x{} pixels", bytes.size(), outline.width, outline.height));
  constexpr std::int64_t decoding_bytes_per_pixel = 16;  // at worst
  require_memory(pixels * decoding_bytes_per_pixel, file.path());

  orientation_ = outline.orientation;
  const auto* data = reinterpret_cast<const stbi_uc*>(bytes.data());
  const auto size = static_cast<int>(bytes.size());
  has_16_bits_ = stbi_is_16_bit_from_memory(data, size) != 0;
  int stored_channels = 0;
  const auto decode = [&](auto* load) -> void* {
    return load(data, size, &columns_, &rows_, &stored_channels, channels);
  };
  samples_.reset(has_16_bits_ ? decode(stbi_load_16_from_memory) : decode(stbi_load_from_memory), stbi_image_free);
  if (!samples_) {
    const char* reason = stbi_failure_reason();
    file.reject(fmt::format("cannot decode the image, which may be damaged: {}", reason != nullptr ? reason : ""));
  }
}

std::vector<float> Image::resized(std::int64_t height, std::int64_t width) const {
  const auto is_among = [&](std::string_view digits) { return digits.find('0' + orientation_) != digits.npos; };
  const std::vector<Taps> down = triangle_filter(rows_, is_transposed() ? width : height, is_among("3467"));
  const std::vector<Taps> across = triangle_filter(columns_, is_transposed() ? height : width, is_among("2378"));
  std::vector<float> pixels(height * width * channels_);
  std::vector<float> line(std::int64_t{columns_} * channels_);
  for (std::int64_t row = 0; row < std::ssize(down); ++row) {
    std::ranges::fill(line, 0);
    if (has_16_bits_) blend(static_cast<const stbi_us*>(samples_.get()), std::ssize(line), down[row], line.data());
    else blend(static_cast<const stbi_uc*>(samples_.get()), std::ssize(line), down[row], line.data());
    for (std::int64_t column = 0; column < std::ssize(across); ++column) {
      const std::int64_t pixel = is_transposed() ? column * width + row : row * width + column;
      blend(line.data(), channels_, across[column], &pixels[pixel * channels_]);
    }
  }
  for (float& value : pixels) value = std::min(value / (has_16_bits_ ? 65535 : 255), 1.0f);
  return pixels;
}

}  // namespace tegula::cli
