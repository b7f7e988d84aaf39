#include "npy.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <span>

#include "tensor.hpp"

namespace tegula::cli {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::size_t max_rank = 8;

struct Header {
  DType type;
  Shape shape;
  bool big_endian;
  bool column_major;
};

std::string read_exactly(InputFile& file, std::size_t count, std::string_view part) {
  const auto check = [&](std::size_t found) {
    if (found < count) file.reject(fmt::format("truncated: expected {} bytes of {}, found {}", count, part, found));
  };
  check(file.size().value_or(count));
  require_memory(2 * count, file.path());  // the bytes, and then the buffer
  std::string bytes = file.read(count);
  check(bytes.size());
  return bytes;
}

// The header's Python dictionary, without spaces and with one kind of quote.
std::string read_dictionary(InputFile& file) {
  if (file.read(npy_signature.size()) != npy_signature) file.reject("expected a NumPy .npy file");
  const int version = static_cast<unsigned char>(read_exactly(file, 2, "version")[0]);
  if (version < 1 || version > 3) file.reject(fmt::format("expected .npy version 1, 2 or 3, found {}", version));
  const std::string length_bytes = read_exactly(file, version == 1 ? 2 : 4, "header length");
  std::uint32_t length = 0;
  std::memcpy(&length, length_bytes.data(), length_bytes.size());
  std::string text = read_exactly(file, length, "header");
  std::erase_if(text, [](unsigned char byte) { return std::isspace(byte); });
  std::ranges::replace(text, '"', '\'');
  return text;
}

Header read_header(InputFile& file) {
  const std::string dictionary = read_dictionary(file);
  const auto field = [&](std::string_view key, std::string_view opening, std::string_view closings) {
    const std::string prefix = fmt::format("'{}':{}", key, opening);
    const std::size_t start = dictionary.find(prefix);
    const std::size_t end = dictionary.find_first_of(closings, start + prefix.size());
    if (start == std::string::npos || end == std::string::npos)
      file.reject(fmt::format("expected a plain array's '{}' in the header, found {:.200}", key, dictionary));
    return dictionary.substr(start + prefix.size(), end - start - prefix.size());
  };

  const std::string description = field("descr", "'", "'");
  const std::string code = description.substr(description.find_first_of("<>|=") == 0 ? 1 : 0);
  if (code == "O")
    file.reject(fmt::format("expected numbers, found pickled Python objects, of dtype '{}'", description));
  const auto* known = std::ranges::find(detail::npy_types, code);
  if (known == detail::npy_types.end())
    file.reject(fmt::format("expected booleans, integers or floats of up to 64 bits, found dtype '{}'", description));

  const std::string order = field("fortran_order", "", ",}");
  if (order != "True" && order != "False") file.reject("expected True or False for 'fortran_order', found " + order);

  std::string extents = field("shape", "(", ")");
  std::erase(extents, 'L');  // Python 2's long integers
  if (extents.ends_with(',')) extents.pop_back();
  const std::optional<Shape> shape = parse_extents(extents, ',');
  const auto type = static_cast<DType>(known - detail::npy_types.begin());
  if (!shape || !byte_count(type, *shape)) file.reject(fmt::format("no array can have the shape ({})", extents));
  if (shape->size() > max_rank)
    file.reject(fmt::format("the array has {} axes; the limit is {}", shape->size(), max_rank));
  return {type, *shape, description.starts_with('>'), order == "True"};
}

std::string to_row_major(std::string& bytes, const Header& header) {
  Shape strides;
  std::int64_t stride = 1;
  for (const std::int64_t extent : header.shape) strides.push_back(std::exchange(stride, stride * extent));
  return bytes_of(Buffer::wrap(bytes.data(), header.type, header.shape, strides));
}

}  // namespace

Buffer read_npy(InputFile& file) {
  const Header header = read_header(file);
  std::string bytes = read_exactly(file, *byte_count(header.type, header.shape), "elements");
  if (!file.read(1).empty()) file.reject("expected one array, found more bytes after it");

  const std::size_t size = size_of(header.type);
  if (header.big_endian)
    for (std::size_t at = 0; at < bytes.size(); at += size) std::reverse(&bytes[at], &bytes[at] + size);
  if (header.type == boolean)
    for (char& byte : bytes) byte = static_cast<char>(byte != 0);
  if (header.column_major && !bytes.empty()) bytes = to_row_major(bytes, header);
  return with_type(header.type, [&]<class T>(T) {
    return Buffer(std::span(reinterpret_cast<const T*>(bytes.data()), bytes.size() / size), header.shape);
  });
}

std::string npy_contents(const Buffer& buffer) {
  return detail::npy_header(buffer.dtype(), buffer.shape()) + bytes_of(buffer);
}

}  // namespace tegula::cli
