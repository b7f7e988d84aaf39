// A queue's copies and fills.

#include <algorithm>
#include <array>

#include "base/shape.hpp"
#include "runtime/buffer.hpp"
#include "runtime/schedule.hpp"

namespace tegula {
namespace {

using runtime::BufferState;

const BufferState& checked_state(const Buffer& buffer, std::string_view name, Location where) {
  if (detail::Internals::state(buffer) == nullptr)
    fail(ErrorKind::argument, where, "{} got a Buffer that was moved from", name);
  return runtime::state_of(buffer);
}

const BufferState& destination(const Buffer& buffer, std::string_view name, Location where) {
  const BufferState& state = checked_state(buffer, name, where);
  if (const std::string why = runtime::why_not_writable(state); !why.empty())
    fail(ErrorKind::argument, where, "the destination of {} {}", name, why);
  return state;
}

// A job must not hold chip memory, which comes back when the user lets go.
BufferState for_job(BufferState buffer) {
  buffer.chip = nullptr;
  return buffer;
}

// How many of the buffer's last elements, in row-major order, lie side by side.
int64_t run_length(const BufferState& buffer) {
  if (buffer.panel != 0) return std::min(buffer.panel, buffer.shape.back());
  int64_t length = 1;
  for (size_t axis = buffer.shape.size(); axis-- > 0; length *= buffer.shape[axis])
    if (buffer.shape[axis] != 1 && buffer.strides[axis] != length) break;
  return length;
}

// `from` is null for a fill.
runtime::Transfer transfer_of(const runtime::Backend& backend, const BufferState& to, const BufferState* from) {
  const int64_t count = element_count(to.shape);
  const int64_t row = std::min(run_length(to), from != nullptr ? run_length(*from) : count);
  return {to.space_on(backend), from != nullptr ? std::optional(from->space_on(backend)) : std::nullopt,
          count * bytes_of(to.dtype), count == 0 ? 0 : count / row};
}

void copy_despite_overlap(const BufferState& to, const BufferState& from) {
  if (!runtime::addresses_of(to).overlaps(runtime::addresses_of(from))) return runtime::copy_elements(to, from);
  const Buffer snapshot = runtime::allocate(from.shape, from.dtype);
  runtime::copy_elements(runtime::state_of(snapshot), from);
  runtime::copy_elements(to, runtime::state_of(snapshot));
}

}  // namespace

Event Queue::copy(const Buffer& to, const Buffer& from, detail::Where where) {
  const BufferState& target = destination(to, "copy", where);
  const BufferState& source = checked_state(from, "copy", where);
  if (target.dtype != source.dtype || target.shape != source.shape)
    fail(ErrorKind::argument, where, "copy needs buffers of one type and shape, got {}{} from {}{}", target.dtype,
         shape_text(target.shape), source.dtype, shape_text(source.shape));
  const std::shared_ptr<runtime::Backend>& backend = detail::Internals::backend(device_);
  return runtime::enqueue(*this, {{to, true}, {from, false}},
                          [backend, transfer = transfer_of(*backend, target, &source), target = for_job(target),
                           source = for_job(source)](const runtime::Turn& turn) {
                            copy_despite_overlap(target, source);
                            return backend->time_transfer(transfer, turn);
                          });
}

Event Queue::fill_with(const Buffer& buffer, detail::Number number, detail::Where where) {
  const BufferState& target = destination(buffer, "fill", where);
  const std::optional<Word> word = fit_number(number, target.dtype);
  if (!word)
    fail(ErrorKind::argument, where, "fill got the {} {}, which does not fit a buffer of {}", number.type,
         word_text(number.word, number.type), target.dtype);
  const std::shared_ptr<runtime::Backend>& backend = detail::Internals::backend(device_);
  return runtime::enqueue(*this, {{buffer, true}},
                          [backend, transfer = transfer_of(*backend, target, nullptr), target = for_job(target),
                           word = *word](const runtime::Turn& turn) {
                            std::array<std::byte, sizeof word> element{};
                            write_word(element.data(), target.dtype, word);
                            runtime::copy_elements(target, {nullptr, element.data(), target.dtype, target.shape,
                                                            Shape(target.shape.size())});
                            return backend->time_transfer(transfer, turn);
                          });
}

}  // namespace tegula
