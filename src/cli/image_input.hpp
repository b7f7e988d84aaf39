#pragma once

#include "io.hpp"
#include "tegula/tensor.hpp"

namespace tegula::cli {

// Gives the image the input's layout, size and type, and says what it did. `normalise` uses ImageNet's statistics.
Buffer read_image_input(InputFile& file, const TensorInfo& input, bool normalise);

}  // namespace tegula::cli
