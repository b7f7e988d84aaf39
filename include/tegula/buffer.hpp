#pragma once

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <memory>
#include <optional>
#include <source_location>
#include <type_traits>
#include <utility>
#include <vector>

#include "tegula/target.hpp"
#include "tegula/types.hpp"

namespace tegula {

namespace runtime {
struct BufferState;
}

class Device;

// How much a Buffer wants a device's chip memory. Without room there, `required` throws and `preferred` takes global.
enum class Chip : std::uint8_t { required, preferred };

// A shaped, strided array that kernels take as an argument. Copies of a Buffer share its memory.
class TEGULA_API Buffer {
 public:
  // Filled with zeros.
  Buffer(Shape shape, DType type);
  // The same, made in the device's own memory, so that using it there needs no upload.
  Buffer(Shape shape, DType type, const Device& device);
  // The same, in the device's chip memory. The bytes go back to it with the last copy or sub-buffer of this Buffer.
  Buffer(Shape shape, DType type, const Device& device, Chip wish,
         std::source_location where = std::source_location::current());

  // Copies the container's elements, in row-major order, or takes over a vector that is an rvalue.
  template <class Container, class T = std::iter_value_t<decltype(std::begin(std::declval<Container&>()))>>
    requires Element<T>
  Buffer(Container&& values, Shape shape) {
    const std::size_t count = std::size(values);
    if constexpr (std::same_as<Container, std::vector<T>> && !std::same_as<T, bool>) {
      check_count(count, shape);
      auto owner = std::make_shared<Container>(std::forward<Container>(values));
      *this = adopt(owner, owner->data(), dtype_of<T>(), std::move(shape), {}, true);
    } else {
      check_count(count, shape);
      *this = Buffer(std::move(shape), dtype_of<T>());
      std::copy(std::begin(values), std::end(values), static_cast<T*>(first_element()));
    }
  }

  // Without this, a vector of i64 and the shape {} would be taken for a shape and a type.
  template <class Container>
    requires std::same_as<std::remove_cvref_t<Container>, Shape>
  Buffer(Container&& values, std::initializer_list<std::int64_t> shape)
      : Buffer(std::forward<Container>(values), Shape(shape)) {}

  // Borrows the caller's memory from each submit until a wait covers it. Strides count elements; none means row-major.
  template <class T>
    requires Element<std::remove_const_t<T>>
  static Buffer wrap(T* data, Shape shape, Shape strides = {}) {
    return adopt(nullptr, data, dtype_of<std::remove_const_t<T>>(), std::move(shape), std::move(strides),
                 !std::is_const_v<T>);
  }
  static Buffer wrap(void* data, DType type, Shape shape, Shape strides = {}) {
    return adopt(nullptr, data, type, std::move(shape), std::move(strides), true);
  }

  DType dtype() const;
  const Shape& shape() const;
  // The number of elements.
  std::int64_t size() const;
  // Space::chip or Space::global.
  Space space() const;

  // A sub-buffer that shares this one's memory. It must lie inside it.
  Buffer slice(const Shape& at, const Shape& shape, std::source_location where = std::source_location::current()) const;

  // Both wait for the kernels that write the buffer, and throw if one failed. Elements come in row-major order.
  void copy_to(void* destination) const;
  template <Element T>
  std::vector<T> to_vector() const {
    check_type(dtype_of<T>());
    std::vector<std::conditional_t<std::same_as<T, bool>, std::uint8_t, T>> values(static_cast<std::size_t>(size()));
    copy_to(values.data());
    if constexpr (std::same_as<T, bool>) return {values.begin(), values.end()};
    else return values;
  }

  // The least and greatest element, known only for a buffer from tg::pack that is not empty and holds no NaN.
  std::optional<std::pair<double, double>> value_range() const;

 private:
  friend struct detail::Internals;
  explicit Buffer(std::shared_ptr<const runtime::BufferState> state) : state_(std::move(state)) {}
  static Buffer adopt(std::shared_ptr<void> owner, const void* data, DType type, Shape shape, Shape strides,
                      bool writable);
  static void check_count(std::size_t count, const Shape& shape);
  void check_type(DType type) const;
  void* first_element() const;

  std::shared_ptr<const runtime::BufferState> state_;
};

}  // namespace tegula
