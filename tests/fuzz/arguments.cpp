#include "arguments.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/error.hpp"
#include "base/shape.hpp"
#include "support/maths_bounds.hpp"

namespace tegula::fuzz {
namespace {

std::shared_ptr<std::byte> allocate_beside_guard_page(int64_t bytes, bool guard_follows) {
  const int64_t page = sysconf(_SC_PAGESIZE);
  const int64_t usable = round_up(bytes, page);
  const int64_t length = usable + 2 * page;
  auto* mapping = static_cast<std::byte*>(mmap(nullptr, length, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  if (mapping == MAP_FAILED || mprotect(mapping + page, usable, PROT_READ | PROT_WRITE) != 0)
    fail(ErrorKind::device, "cannot map {} bytes", length);
  return {mapping + page + (guard_follows ? usable - bytes : 0), [=](std::byte*) { munmap(mapping, length); }};
}

double random_real(Random& random) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  const double sign = random.percent(50) ? 1 : -1;
  if (random.percent(8))
    return sign * random.one_of({0.0, 0.5, 1.5, 2.5, 65504.0, 0x1p31, 0x1p63, 0x1p64, 0x1p-24, 0x1p-149, 0x1p-1074,
                                 0x1.fffffep127, infinity, std::numeric_limits<double>::quiet_NaN()});
  const double fraction = std::ldexp(static_cast<double>(random.bits()), -64);
  return sign *
         std::ldexp(fraction, static_cast<int>(random.percent(90) ? random.between(-1, 6) : random.between(-70, 70)));
}

bool agree(Word actual, Word expected, const Argument& argument, bool signed_zeros) {
  if (actual == expected || !is_float(argument.type)) return actual == expected;
  const double a = to_double(actual);
  const double b = to_double(expected);
  if (std::isnan(a) || std::isnan(b)) return std::isnan(a) && std::isnan(b);
  if (!argument.approximates || std::isinf(b)) return a == b && !signed_zeros;
  // The interpreter's own result is rounded too.
  const double ulps = testing::bound_in_ulps(*argument.approximates, argument.type) + 1;
  const bool in_tail = argument.approximates == ir::Opcode::gelu && b <= 0;
  return std::abs(a - b) <=
         ulps * testing::ulp(b, argument.type) + (in_tail ? testing::gelu_tail_bound(argument.type) : 0);
}

}  // namespace

Layout random_layout(Random& random, const Shape& shape, bool may_repeat) {
  Layout layout{shape, Shape(shape.size())};
  const bool dense = random.percent(45);
  std::vector<int> order = random.permutation(shape.size());
  if (dense || random.percent(60)) std::ranges::sort(order, std::greater{});
  int64_t span = 1;
  for (const int axis : order) {
    int64_t stride = span;
    if (!dense && random.percent(span == 1 ? 25 : 60)) stride += random.between(1, 3);
    if (!dense && may_repeat && random.percent(10)) stride = random.between(0, 1);
    const int64_t reach = stride * std::max<int64_t>(shape[axis] - 1, 0);
    const bool reversed = !dense && random.percent(15);
    layout.strides[axis] = reversed ? -stride : stride;
    if (reversed) layout.offset += reach;
    span += reach;
  }
  const int64_t before = random.percent(60) ? 0 : random.between(1, 17);
  layout.offset += before;
  layout.capacity = before + span + (random.percent(60) ? 0 : random.between(1, 17));
  return layout;
}

Word random_word(Random& random, DType type, bool small) {
  if (type == boolean) return random.between(0, 1);
  const int64_t little = random.between(is_float(type) || is_signed(type) ? -small_bound : 0, small_bound);
  if (is_float(type))
    return float_word(small || random.percent(15) ? static_cast<double>(little) : random_real(random), type);
  if (small || random.percent(30)) return little;
  if (random.percent(15))
    return random.one_of({lowest(type), highest(type), integer_word(-1, type), 8 * bytes_of(type)});
  const uint64_t bits = random.bits();
  return integer_word(static_cast<int64_t>(bits) >> random.one_of({0, 0, 32, 48, 57}), type);
}

Memory::Memory(std::vector<Argument> arguments, uint64_t seed) : arguments_(std::move(arguments)) {
  Random random(seed);
  for (const Argument& argument : arguments_) {
    if (argument.shares_previous) {
      allocations_.push_back(allocations_.back());
      continue;
    }
    const int64_t size = bytes_of(argument.type);
    const int64_t bytes = argument.layout.capacity * size;
    allocations_.push_back(allocate_beside_guard_page(bytes, random.percent(60)));
    for (int64_t at = 0; at < bytes; at += size)
      write_word(allocations_.back().get() + at, argument.type, random_word(random, argument.type, argument.small));
  }
}

std::vector<detail::Argument> Memory::for_device(const Device& device) const {
  std::vector<detail::Argument> result;
  for (size_t index = 0; index < arguments_.size(); ++index) {
    const Argument& argument = arguments_[index];
    if (argument.role == detail::Parameter::scalar) {
      result.emplace_back(detail::Number{argument.type, argument.scalar});
      continue;
    }
    const Layout& layout = argument.layout;
    const Buffer buffer = Buffer::wrap(allocations_[index].get() + layout.offset * bytes_of(argument.type),
                                       argument.type, layout.shape, layout.strides);
    result.emplace_back(argument.packed ? pack(buffer, device) : buffer);
  }
  return result;
}

std::optional<std::string> Memory::first_difference(const Memory& expected, bool signed_zeros) const {
  for (size_t index = 0; index < arguments_.size(); ++index) {
    const Argument& argument = arguments_[index];
    for (int64_t element = 0; element < argument.layout.capacity; ++element) {
      const int64_t at = element * bytes_of(argument.type);
      const Word got = read_word(allocations_[index].get() + at, argument.type);
      const Word wanted = read_word(expected.allocations_[index].get() + at, argument.type);
      if (!agree(got, wanted, argument, signed_zeros))
        return fmt::format("argument {} holds {} at offset {}, where the interpreter leaves {}", index,
                           word_text(got, argument.type), element - argument.layout.offset,
                           word_text(wanted, argument.type));
    }
  }
  return std::nullopt;
}

std::string describe(const Argument& argument) {
  if (argument.role == detail::Parameter::scalar)
    return fmt::format("{} {}", argument.type, word_text(argument.scalar, argument.type));
  return fmt::format("{}{}, strides {}, offset {}{}{}", argument.type, shape_text(argument.layout.shape),
                     shape_text(argument.layout.strides), argument.layout.offset, argument.packed ? ", packed" : "",
                     argument.shares_previous ? ", in the previous argument's allocation" : "");
}

}  // namespace tegula::fuzz
