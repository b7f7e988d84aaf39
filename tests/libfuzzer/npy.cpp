#include "cli/npy.hpp"

#include "cli/tensor.hpp"
#include "refusing.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {  // NOLINT(*-identifier-naming)
  using namespace tegula;
  return read_or_refuse([&] {
    cli::InputFile file(file_holding(data, size));
    const Buffer array = cli::read_npy(file);
    cli::summary(array);
    cli::npy_contents(cli::converted(array, static_cast<DType>(size % (static_cast<int>(f64) + 1)), ""));
  });
}
