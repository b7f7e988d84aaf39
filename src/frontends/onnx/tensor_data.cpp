#include "frontends/onnx/tensor_data.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <fstream>
#include <utility>

#include "base/error.hpp"
#include "base/shape.hpp"
#include "frontends/onnx/source.hpp"
#include "runtime/memory/buffer.hpp"
#include "runtime/memory/host_memory.hpp"
#include "runtime/memory/mappings.hpp"

namespace tegula::onnx {
namespace {

namespace fs = std::filesystem;

struct ElementType {
  std::string_view name;
  std::optional<DType> type = {};
};

// By the format's number, less one.
constexpr auto element_types = std::to_array<ElementType>({
    {"float", f32},  {"uint8", u8},      {"int8", i8},      {"uint16", u16},    {"int16", i16},   {"int32", i32},
    {"int64", i64},  {"string"},         {"bool", boolean}, {"float16", f16},   {"double", f64},  {"uint32", u32},
    {"uint64", u64}, {"complex64"},      {"complex128"},    {"bfloat16", bf16}, {"float8e4m3fn"}, {"float8e4m3fnuz"},
    {"float8e5m2"},  {"float8e5m2fnuz"}, {"uint4"},         {"int4"},           {"float4e2m1"},   {"float8e8m0"},
    {"uint2"},       {"int2"},
});

// A process may have only some 65,000 mappings.
constexpr int64_t least_mapped_bytes = int64_t{1} << 20;

constexpr int uint4_code = 21, int4_code = 22;

Shape shape_of(const google::protobuf::RepeatedField<int64_t>& extents) {
  check_rank(extents.size());
  Shape shape(extents.begin(), extents.end());
  if (std::ranges::any_of(shape, [](int64_t extent) { return extent < 0; }))
    fail(ErrorKind::file, "the shape {} has a negative extent", shape_text(shape));
  // Even if there are no elements, the strides must not overflow.
  if (Shape strides = shape; std::erase(strides, 0) > 0) element_count(strides);
  return shape;
}

// What the tensor's header promises. Nothing is allocated until the data is known to be that long.
struct Header {
  Shape shape;
  DType type;

  void check_bytes(uint64_t found) const {
    if (found % size_of(type) != 0 || found / size_of(type) != static_cast<uint64_t>(element_count(shape)))
      fail(ErrorKind::file, "{} bytes of data do not fit the shape {} of {}", found, shape_text(shape), type);
  }
};

Buffer from_raw_data(const Header& header, const Buffer& bytes) {
  header.check_bytes(bytes.size());
  const runtime::BufferState& state = runtime::state_of(bytes);
  return runtime::make_buffer({state.owner, state.data, header.type, header.shape, row_major_strides(header.shape)});
}

Buffer adopted(std::string bytes) {
  const auto owner = std::make_shared<std::string>(std::move(bytes));
  return runtime::make_buffer({owner, reinterpret_cast<std::byte*>(owner->data()), u8, {std::ssize(*owner)}, {1}});
}

// A narrow type, or the bits of a 16-bit float, is in the low bytes of a wider element.
template <class Element>
Buffer from_field(const Header& header, google::protobuf::RepeatedField<Element>& field) {
  const google::protobuf::RepeatedField<Element> elements = std::move(field);
  if (elements.size() != element_count(header.shape))
    fail(ErrorKind::file, "{} elements do not fit the shape {}", elements.size(), shape_text(header.shape));
  Buffer buffer = runtime::allocate(header.shape, header.type);
  const size_t width = size_of(header.type);
  std::byte* next = runtime::state_of(buffer).data;
  for (const Element& element : elements) next = std::copy_n(reinterpret_cast<const std::byte*>(&element), width, next);
  return buffer;
}

bool climbs_out(const fs::path& path) { return path.is_absolute() || std::ranges::count(path, fs::path("..")) > 0; }

// A model must not make us read just any file. One that is itself a link sits in a cache, such as Hugging Face's, where
// all files are links to elsewhere.
fs::path external_path(const std::string& location, const fs::path& file) {
  if (file.empty()) fail(ErrorKind::file, "its data is in '{}', so the model must be loaded by its path", location);
  const fs::path folder = fs::absolute(file).parent_path();
  const fs::path path = folder / location;
  std::error_code ignored;  // opening the file reports it
  if (location.empty() || location.find('\0') != std::string::npos)
    fail(ErrorKind::file, "its external data has no valid location");
  if (climbs_out(location) || (!fs::is_symlink(file, ignored) && climbs_out(fs::relative(path, folder, ignored))))
    fail(ErrorKind::file, "the external data '{}' lies outside the model's folder", location);
  return path;
}

uint64_t byte_count(const std::string& key, const std::string& text) {
  uint64_t count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (error != std::errc() || end != text.data() + text.size())
    fail(ErrorKind::file, "the external data's {} '{}' is not a number of bytes", key, text);
  return count;
}

Buffer from_external_file(const Header& header, const proto::TensorProto& tensor, const fs::path& file, bool may_map) {
  std::string location;
  uint64_t offset = 0;
  for (const auto& entry : tensor.external_data()) {
    if (entry.key() == "location") location = entry.value();
    else if (entry.key() == "offset") offset = byte_count(entry.key(), entry.value());
    else if (entry.key() == "length") header.check_bytes(byte_count(entry.key(), entry.value()));
  }
  const fs::path path = external_path(location, file);
  std::error_code error;
  const uint64_t size = fs::file_size(path, error);
  if (error == std::errc::no_such_file_or_directory)
    fail(ErrorKind::file, "the weights file '{}' is missing; it must be in the model's folder", location);
  if (error) fail(ErrorKind::file, "cannot read the external data '{}': {}", location, error.message());
  std::ifstream stream(path, std::ios::binary);
  if (std::string start(git_lfs_header.size(), ' ');
      stream.read(start.data(), std::ssize(start)) && start == git_lfs_header)
    fail(ErrorKind::file, "the weights file '{}' is a Git LFS pointer; fetch the real file with `git lfs pull`",
         location);
  if (offset > size || (size - offset) / size_of(header.type) < static_cast<uint64_t>(element_count(header.shape)))
    fail(ErrorKind::file, "the external data '{}' has {} bytes, too few for the shape {} of {} at offset {}", location,
         size, shape_text(header.shape), header.type, offset);
  runtime::require_memory(external_bytes(tensor), "its data");
  // Kernels need whole elements at their own alignment, and booleans are rewritten.
  if (may_map && element_count(header.shape) * bytes_of(header.type) >= least_mapped_bytes &&
      offset % size_of(header.type) == 0 && header.type != boolean)
    return runtime::map_file(path, offset, header.shape, header.type);
  Buffer buffer = runtime::allocate(header.shape, header.type);
  stream.clear();
  stream.seekg(static_cast<std::streamoff>(offset));
  if (!stream.read(reinterpret_cast<char*>(runtime::state_of(buffer).data), buffer.size() * bytes_of(header.type)))
    fail(ErrorKind::file, "cannot read the external data '{}'", location);
  return buffer;
}

Buffer take_elements(const Header& header, proto::TensorProto& tensor, const fs::path& file,
                     const std::optional<Buffer>& raw_data, bool may_map) {
  if (tensor.data_location() == proto::TensorProto::EXTERNAL) return from_external_file(header, tensor, file, may_map);
  if (raw_data) return from_raw_data(header, *raw_data);
  if (tensor.has_raw_data()) return from_raw_data(header, adopted(std::move(*tensor.mutable_raw_data())));
  switch (header.type) {
    case f32: return from_field(header, *tensor.mutable_float_data());
    case f64: return from_field(header, *tensor.mutable_double_data());
    case i64: return from_field(header, *tensor.mutable_int64_data());
    case u32:
    case u64: return from_field(header, *tensor.mutable_uint64_data());
    default: return from_field(header, *tensor.mutable_int32_data());
  }
}

}  // namespace

std::optional<DType> supported_type(int64_t code) {
  return code > 0 && code <= std::ssize(element_types) ? element_types[static_cast<size_t>(code - 1)].type
                                                       : std::nullopt;
}

DType element_type(int64_t code) {
  if (code <= 0) fail(ErrorKind::file, "{} is not an element type", code);
  if (code > std::ssize(element_types)) fail(ErrorKind::unsupported, "element type number {}", code);
  const ElementType& entry = element_types[static_cast<size_t>(code - 1)];
  if (!entry.type) fail(ErrorKind::unsupported, "element type {}", entry.name);
  return *entry.type;
}

Buffer take_tensor(proto::TensorProto& tensor, const fs::path& file, const std::optional<Buffer>& raw_data,
                   bool may_map) {
  const Header header{shape_of(tensor.dims()), element_type(tensor.data_type())};
  if (tensor.has_segment()) fail(ErrorKind::unsupported, "a tensor stored in segments");
  Buffer buffer = take_elements(header, tensor, file, raw_data, may_map);
  // Kernels rely on a boolean being 0 or 1.
  if (header.type == boolean)
    for (std::byte& value : std::span(runtime::state_of(buffer).data, static_cast<size_t>(buffer.size())))
      value = std::byte{value != std::byte{0}};
  return buffer;
}

bool is_four_bits(int64_t type_code) { return type_code == int4_code || type_code == uint4_code; }

double external_bytes(const proto::TensorProto& tensor) {
  if (tensor.data_location() != proto::TensorProto::EXTERNAL) return 0;
  auto bytes = static_cast<double>(size_of(supported_type(tensor.data_type()).value_or(u8)));
  for (const int64_t extent : tensor.dims()) bytes *= static_cast<double>(std::max<int64_t>(extent, 0));
  return bytes;
}

// Two elements share a byte, the first in its low half.
Buffer take_four_bits(proto::TensorProto& tensor, const fs::path& file, const std::optional<Buffer>& raw_data) {
  const Shape shape = shape_of(tensor.dims());
  const int64_t count = element_count(shape);
  const Buffer pairs = take_elements({{count / 2 + count % 2}, u8}, tensor, file, raw_data, true);
  Buffer buffer = runtime::allocate(shape, tensor.data_type() == int4_code ? i8 : u8);
  const int sign = buffer.dtype() == i8 ? 8 : 0;
  const auto* from = reinterpret_cast<const std::uint8_t*>(runtime::state_of(pairs).data);
  auto* to = reinterpret_cast<std::int8_t*>(runtime::state_of(buffer).data);
  for (int64_t index = 0; index < count; ++index)
    to[index] = static_cast<std::int8_t>((((from[index / 2] >> (index % 2 * 4)) & 15) ^ sign) - sign);
  return buffer;
}

// Each value has a row-major position, or a row of coordinates.
Buffer take_sparse(proto::SparseTensorProto& sparse, const fs::path& file) {
  const Shape shape = shape_of(sparse.dims());
  const Buffer values = take_tensor(*sparse.mutable_values(), file),
               indices = take_tensor(*sparse.mutable_indices(), file);
  const int64_t count = values.size(), width = bytes_of(values.dtype());
  const Shape extents = indices.shape() == Shape{count} ? Shape{element_count(shape)} : shape;
  if (!is_signed(indices.dtype()) || indices.size() != count * std::ssize(extents))
    fail(ErrorKind::file, "the indices {}{} do not fit {} values of a tensor of shape {}", indices.dtype(),
         shape_text(indices.shape()), count, shape_text(shape));
  runtime::require_memory(static_cast<double>(element_count(shape)) * static_cast<double>(width), "it");
  Buffer dense(shape, values.dtype());
  const std::byte* next = runtime::state_of(indices).data;
  for (int64_t value = 0; value < count; ++value) {
    int64_t place = 0;
    for (const int64_t extent : extents) {
      const int64_t index = read_word(std::exchange(next, next + size_of(indices.dtype())), indices.dtype());
      if (index < 0 || index >= extent) fail(ErrorKind::file, "the index {} is outside an extent of {}", index, extent);
      place = place * extent + index;
    }
    std::copy_n(runtime::state_of(values).data + value * width, width, runtime::state_of(dense).data + place * width);
  }
  return dense;
}

}  // namespace tegula::onnx
