#include "onnx/import.hpp"
#include "refusing.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {  // NOLINT(*-identifier-naming)
  return read_or_refuse([&] { tegula::onnx::import_bytes(std::as_bytes(std::span(data, size))); });
}
