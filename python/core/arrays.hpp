#pragma once

// Python's arrays as Buffers, through DLPack and with no copy. All of it needs the GIL.

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tegula/error.hpp"
#include "tegula/interop.hpp"

namespace tegula::python {

namespace nb = nanobind;

// As NumPy and PyTorch name them.
std::string_view python_name(DType type);
DType dtype_named(std::string_view name);

// Calls `use` with a zero of the C++ type.
template <class Use>
auto with_element(DType type, const Use& use) {
  std::optional<decltype(use(0.0F))> result;
  const auto each = [&](auto... zeros) {
    return ((type == dtype_of<decltype(zeros)>() && (result = use(zeros))) || ...);
  };
  each(bool(), int8_t(), int16_t(), int32_t(), int64_t(), uint8_t(), uint16_t(), uint32_t(), uint64_t(), float16(),
       bfloat16(), float(), double());
  return std::move(*result);
}

// One of the arguments of a call that is made again and again. Most are weights, and the same each time.
struct Slot {
  Shape order;  // for each axis of the buffer, the array's
  std::optional<Buffer> buffer = {};
  Shape description = {};  // of the array that it was made for
};

// Borrows the arrays of one call, which must all be in one memory, and keeps them alive.
class Arrays {
 public:
  // `label` gives what a message calls the array.
  template <class Label>
  Buffer borrow(nb::handle array, bool is_written, const Label& label, Slot* slot = nullptr) {
    try {
      return wrap(array, is_written, slot);
    } catch (const Error& error) {
      throw Error(error.kind(), label() + ": " + error.what());
    }
  }

  // Nothing if they are on the host. Otherwise the one given, or else their library's current one. Throws if the device
  // cannot reach them.
  std::optional<CudaStream> stream_for(const Device& device, std::optional<std::uintptr_t> given = {}) const;
  bool are_on_host() const { return cuda_index_.value_or(host) == host; }

 private:
  struct Exchange;
  static constexpr int host = -1;

  Buffer wrap(nb::handle array, bool is_written, Slot* slot);
  Buffer wrap(const nb::dlpack::dltensor& tensor, bool is_writable, Slot* slot);
  Buffer buffer_of(const nb::dlpack::dltensor& tensor, bool is_writable, const Shape& order) const;
  const Exchange* exchange_of(nb::handle type);

  std::vector<nb::object> held_;
  std::vector<nb::ndarray<nb::ro>> imported_;
  std::optional<int> cuda_index_;
  Shape description_, strides_;  // of the latest array, kept for their memory
  nb::object last_type_;
  const Exchange* last_exchange_ = nullptr;
  const Exchange* stream_source_ = nullptr;
};

}  // namespace tegula::python
