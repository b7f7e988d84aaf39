#include "tegula/npy.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace tegula {

std::string detail::npy_header(DType type, const Shape& shape) {
  std::string header =
      fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}", size_of(type) == 1 ? '|' : '<',
                  npy_types.at(static_cast<std::size_t>(type)), fmt::join(shape, ", "), shape.size() == 1 ? "," : "");
  // After the signature come the version and the length, of two bytes each. The elements start on a multiple of 64.
  header.append(63 - (npy_signature.size() + 4 + header.size()) % 64, ' ') += '\n';
  const std::string version_and_length = {1, 0, static_cast<char>(header.size()),
                                          static_cast<char>(header.size() >> 8)};
  return std::string(npy_signature) + version_and_length + header;
}

}  // namespace tegula
