#pragma once

// JPEG and PNG files.

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "io.hpp"

namespace tegula::cli {

bool is_image(std::string_view first_bytes);

// It is seen upright, as its EXIF orientation says, and without its alpha.
class Image {
 public:
  // In grey for 1 channel, and in RGB for 3.
  Image(InputFile& file, int channels);

  std::int64_t height() const { return is_transposed() ? columns_ : rows_; }
  std::int64_t width() const { return is_transposed() ? rows_ : columns_; }
  bool was_turned() const { return orientation_ != 1; }

  // Values from 0 to 1, shaped [height, width, channels]. The filter is bilinear, and widens to shrink without
  // aliasing.
  std::vector<float> resized(std::int64_t height, std::int64_t width) const;

 private:
  bool is_transposed() const { return orientation_ > 4; }

  // As the file stores them.
  std::shared_ptr<void> samples_;
  int rows_ = 0;
  int columns_ = 0;
  int channels_;
  bool has_16_bits_ = false;
  int orientation_ = 1;
};

}  // namespace tegula::cli
