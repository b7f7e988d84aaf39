#include "cli/image.hpp"

#include "refusing.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {  // NOLINT(*-identifier-naming)
  using namespace tegula::cli;
  return read_or_refuse([&] {
    InputFile file(file_holding(data, size));
    if (is_image(file.peek(size))) Image(file, size % 2 == 0 ? 1 : 3).resized(7, 40);
  });
}
