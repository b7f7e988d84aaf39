#include "arrays.hpp"

#include <algorithm>
#include <bit>

#include "ndarrays.hpp"

namespace tegula::python {
namespace {

using Code = nb::dlpack::dtype_code;

struct TypeRow {
  DType type;
  std::string_view name;
  Code code;
  std::uint8_t bits;

  nb::dlpack::dtype dlpack() const { return {static_cast<std::uint8_t>(code), bits, 1}; }
};

constexpr TypeRow types[] = {
    {f32, "float32", Code::Float, 32}, {bf16, "bfloat16", Code::Bfloat, 16}, {f16, "float16", Code::Float, 16},
    {f64, "float64", Code::Float, 64}, {boolean, "bool", Code::Bool, 8},     {i8, "int8", Code::Int, 8},
    {i16, "int16", Code::Int, 16},     {i32, "int32", Code::Int, 32},        {i64, "int64", Code::Int, 64},
    {u8, "uint8", Code::UInt, 8},      {u16, "uint16", Code::UInt, 16},      {u32, "uint32", Code::UInt, 32},
    {u64, "uint64", Code::UInt, 64},
};

const TypeRow& row_of(DType type) { return *std::ranges::find(types, type, &TypeRow::type); }

[[noreturn]] void refuse(const std::string& message) { throw Error(ErrorKind::argument, message); }

[[noreturn]] void refuse_type(const std::string& got) {
  std::string names;
  for (const TypeRow& row : types) names.append(names.empty() ? "" : ", ").append(row.name);
  refuse("expected one of the element types " + names + "; got " + got);
}

std::string dtype_text(nb::handle array) {
  return nb::str(nb::handle(nb::getattr(array, "dtype", nb::str("another")))).c_str();
}

std::string cuda_name(int index) { return index == 0 ? "cuda" : "cuda:" + std::to_string(index); }

nb::dlpack::dltensor tensor_of(const nb::ndarray<nb::ro>& array) {
  return {const_cast<void*>(array.data()),
          {array.device_type(), array.device_id()},
          static_cast<std::int32_t>(array.ndim()),
          array.dtype(),
          const_cast<std::int64_t*>(array.shape_ptr()),
          const_cast<std::int64_t*>(array.stride_ptr())};
}

}  // namespace

std::string_view python_name(DType type) { return row_of(type).name; }

DType dtype_named(std::string_view name) {
  const auto* row = std::ranges::find(types, name, &TypeRow::name);
  if (row == std::end(types)) refuse_type("'" + std::string(name) + "'");
  return row->type;
}

// DLPack 1.2's table of C functions, which nanobind does not use. It takes nanoseconds where __dlpack__ takes
// microseconds.
struct Arrays::Exchange {
  std::uint32_t major, minor;
  const Exchange* older;
  void* unused[3];
  int (*describe)(void* array, nb::dlpack::dltensor* tensor);
  int (*current_stream)(std::int32_t device_type, std::int32_t device_id, void** stream);
};

const Arrays::Exchange* Arrays::exchange_of(nb::handle type) {
  if (type.is(last_type_)) return last_exchange_;
  static const nb::handle attribute = PyUnicode_InternFromString("__dlpack_c_exchange_api__");
  constexpr const char* capsule_name = "dlpack_exchange_api";
  const nb::object capsule = nb::getattr(type, attribute, nb::none());
  const Exchange* exchange = nullptr;
  if (PyCapsule_IsValid(capsule.ptr(), capsule_name) != 0)
    exchange = static_cast<const Exchange*>(PyCapsule_GetPointer(capsule.ptr(), capsule_name));
  while (exchange != nullptr && exchange->major != 1) exchange = exchange->older;
  last_type_ = nb::borrow(type);
  return last_exchange_ = exchange != nullptr && exchange->describe != nullptr ? exchange : nullptr;
}

Buffer Arrays::wrap(const nb::dlpack::dltensor& tensor, bool is_writable, Slot* slot) {
  const auto [place, number] = tensor.device;
  const bool is_cuda = place == nb::device::cuda::value;
  if (!is_cuda && place != nb::device::cpu::value && place != nb::device::cuda_host::value)
    refuse("it is neither on the host nor on a CUDA device");
  const int index = is_cuda ? number : host;
  if (cuda_index_.value_or(index) != index) {
    const auto text = [](int at) { return at == host ? "the host" : cuda_name(at); };
    refuse("it is on " + text(index) + ", but the arrays before it are on " + text(*cuda_index_));
  }
  cuda_index_ = index;
  if (slot == nullptr) return buffer_of(tensor, is_writable, {});
  description_ = {std::bit_cast<int64_t>(tensor.data), int64_t(tensor.byte_offset),
                  std::bit_cast<int32_t>(tensor.dtype), tensor.ndim, is_writable ? 1 : 0};
  description_.insert(description_.end(), tensor.shape, tensor.shape + tensor.ndim);
  if (tensor.strides != nullptr) description_.insert(description_.end(), tensor.strides, tensor.strides + tensor.ndim);
  if (description_ != slot->description) {
    slot->buffer = buffer_of(tensor, is_writable, slot->order);
    slot->description = description_;
  }
  return slot->buffer.value();
}

Buffer Arrays::buffer_of(const nb::dlpack::dltensor& tensor, bool is_writable, const Shape& order) const {
  const auto* row = std::ranges::find(types, tensor.dtype, &TypeRow::dlpack);
  if (row == std::end(types)) refuse_type(dtype_text(held_.back()));
  void* const data = static_cast<std::byte*>(tensor.data) + tensor.byte_offset;
  Shape shape(tensor.shape, tensor.shape + tensor.ndim), strides;
  if (tensor.strides != nullptr) strides.assign(tensor.strides, tensor.strides + tensor.ndim);
  if (!order.empty() && (order.size() != shape.size() || strides.size() != shape.size()))
    refuse("expected " + std::to_string(order.size()) + " axes, each with a stride");
  for (size_t axis = 0; axis < order.size(); ++axis)
    std::tie(shape[axis], strides[axis]) = std::pair(tensor.shape[order[axis]], tensor.strides[order[axis]]);
  if (is_writable) return Buffer::wrap(data, row->type, std::move(shape), std::move(strides));
  return with_element(row->type, [&]<class T>(T /*zero*/) {
    return Buffer::wrap(static_cast<const T*>(data), std::move(shape), std::move(strides));
  });
}

Buffer Arrays::wrap(nb::handle array, bool is_written, Slot* slot) {
  held_.push_back(nb::borrow(array));
  if (const std::optional<PlainArray> plain = plain_array(array, strides_))
    return wrap(plain->tensor, is_written && plain->is_writable, slot);
  if (const Exchange* exchange = exchange_of(array.type())) {
    nb::dlpack::dltensor tensor;
    if (exchange->describe(array.ptr(), &tensor) != 0) {
      const std::string reason = nb::str(nb::python_error().value()).c_str();
      refuse("it has no plain memory: " + reason.substr(0, reason.find('\n')));
    }
    stream_source_ = exchange;
    return wrap(tensor, true, slot);
  }

  nb::ndarray<nb::ro> imported;
  bool is_writable = false;
  const auto import = [&](nb::handle source) {
    nb::ndarray<> writable;
    is_writable = is_written && nb::try_cast(source, writable, false);
    if (is_writable) imported = nb::ndarray<nb::ro>(writable);
    return is_writable || nb::try_cast(source, imported, false);
  };
  std::optional<nb::dlpack::dtype> dtype;
  if (!import(array)) {
    if (!nb::hasattr(array, "dtype")) refuse(std::string("expected an array, got ") + nb::inst_name(array).c_str());
    // NumPy exports no type that ml_dtypes adds.
    const std::string name = dtype_text(array);
    if (dtype_named(name) != bf16 || !import(array.attr("view")("uint16")))
      refuse("it cannot be shared through DLPack; pass a copy");
    dtype = row_of(bf16).dlpack();
  }
  nb::dlpack::dltensor tensor = tensor_of(imported_.emplace_back(std::move(imported)));
  tensor.dtype = dtype.value_or(tensor.dtype);
  return wrap(tensor, is_writable, slot);
}

std::optional<CudaStream> Arrays::stream_for(const Device& device, std::optional<std::uintptr_t> given) const {
  if (are_on_host()) return std::nullopt;
  const std::string name = cuda_name(*cuda_index_);
  if (device.name() != name) refuse("the arrays are on " + name + ", but the device is " + device.name());
  if (given) return CudaStream{reinterpret_cast<void*>(*given)};
  if (stream_source_ == nullptr) refuse("CUDA arrays must be tensors of PyTorch 2.10 or newer");
  CudaStream stream;
  if (stream_source_->current_stream(nb::device::cuda::value, *cuda_index_, &stream.handle) != 0)
    throw nb::python_error();
  return stream;
}

}  // namespace tegula::python
