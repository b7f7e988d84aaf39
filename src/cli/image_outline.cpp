#include "image_outline.hpp"

#include <zlib.h>

#include <algorithm>
#include <string>

namespace tegula::cli {
namespace {

using namespace std::string_view_literals;

// Shorter, or empty, past the end.
std::string_view part(std::string_view bytes, std::size_t at, std::size_t count = std::string_view::npos) {
  return bytes.substr(std::min(at, bytes.size()), count);
}

std::uint32_t number_at(std::string_view bytes, std::size_t at, std::size_t count, bool big_endian = true) {
  std::string digits(part(bytes, at, count));
  if (!big_endian) std::ranges::reverse(digits);
  std::uint32_t value = 0;
  for (const unsigned char digit : digits) value = value << 8 | digit;
  return value;
}

// Damaged EXIF leaves the image as it is stored, as in a viewer.
int orientation_in(std::string_view exif) {
  constexpr std::uint32_t orientation_tag = 0x112;
  constexpr std::size_t entry_size = 12;
  const auto number = [&](std::size_t at, std::size_t count) {
    return number_at(exif, at, count, exif.starts_with("MM"));
  };
  const std::size_t directory = number(4, 4);
  const std::size_t end = std::min(directory + 2 + number(directory, 2) * entry_size, exif.size());
  for (std::size_t entry = directory + 2; entry < end; entry += entry_size)
    if (const std::uint32_t value = number(entry + 8, 2); number(entry, 2) == orientation_tag && value - 1 < 8)
      return static_cast<int>(value);
  return 1;
}

ImageOutline png_outline(std::string_view bytes, const InputFile& file) {
  ImageOutline outline;
  for (std::size_t at = png_signature.size();;) {
    const std::size_t length = number_at(bytes, at, 4);
    if (at + length + 12 > bytes.size()) file.reject("the PNG image is truncated");
    const std::string_view chunk = bytes.substr(at + 4, length + 4), name = chunk.substr(0, 4), data = chunk.substr(4);
    if (crc32_z(0, reinterpret_cast<const Bytef*>(chunk.data()), chunk.size()) != number_at(bytes, at + length + 8, 4))
      file.reject(fmt::format("the PNG image is damaged: the chunk at byte {} fails its checksum", at));
    if (name == "IHDR") outline = {number_at(data, 0, 4), number_at(data, 4, 4)};
    if (name == "eXIf") outline.orientation = orientation_in(data);
    if (name == "IEND") return outline;
    at += length + 12;
  }
}

// The decoder trusts these counts with its arrays.
bool huffman_tables_fit(std::string_view tables) {
  constexpr std::size_t lengths = 16, max_codes = 256;
  while (!tables.empty()) {
    std::size_t codes = 0;
    for (const unsigned char count : part(tables, 1, lengths)) codes += count;
    if (codes > max_codes || 1 + lengths + codes > tables.size()) return false;
    tables.remove_prefix(1 + lengths + codes);
  }
  return true;
}

ImageOutline jpeg_outline(std::string_view bytes, const InputFile& file) {
  constexpr std::uint32_t baseline = 0xc0, progressive = 0xc2, huffman = 0xc4, last_frame = 0xcf, first_restart = 0xd0,
                          end_of_image = 0xd9, scan = 0xda, application_1 = 0xe1;
  constexpr std::string_view exif_header = "Exif\0\0"sv;
  ImageOutline outline;
  bool has_scan = false;
  for (std::size_t at = 0; (at = bytes.find('\xff', at)) != bytes.npos;) {
    const std::uint32_t marker = number_at(bytes, ++at, 1);
    if (marker == end_of_image && !has_scan) file.reject("the JPEG image is damaged: it has no pixels");
    if (marker == end_of_image) return outline;
    // Padding, a byte of the coded pixels, or a marker that starts no segment.
    if (marker == 0xff || marker == 0 || (marker >= first_restart && marker < end_of_image)) continue;
    const std::size_t length = number_at(bytes, ++at, 2);
    if (at + std::max<std::size_t>(length, 2) > bytes.size()) break;
    const std::string_view data = part(bytes.substr(at, length), 2);
    if (marker == huffman) {
      if (!huffman_tables_fit(data)) file.reject("the JPEG image is damaged: a Huffman table has too many codes");
    } else if (marker >= baseline && marker <= last_frame) {
      if (marker > progressive || number_at(data, 0, 1) != 8 || outline.width > 0)
        file.reject("expected a baseline or progressive JPEG image of 8 bits, found another kind or a damaged one");
      outline.height = number_at(data, 1, 2);
      outline.width = number_at(data, 3, 2);
    } else if (marker == application_1 && data.starts_with(exif_header)) {
      outline.orientation = orientation_in(data.substr(exif_header.size()));
    }
    has_scan |= marker == scan;
    at += length;
  }
  file.reject("the JPEG image is truncated");
}

}  // namespace

ImageOutline outline_of(std::string_view bytes, const InputFile& file) {
  return bytes.starts_with(png_signature) ? png_outline(bytes, file) : jpeg_outline(bytes, file);
}

}  // namespace tegula::cli
