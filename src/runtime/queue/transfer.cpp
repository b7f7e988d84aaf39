// A queue's copies and fills.

#include <algorithm>

#include "base/shape.hpp"
#include "runtime/memory/device_memory.hpp"
#include "runtime/profile.hpp"
#include "runtime/queue/schedule.hpp"

namespace tegula {
namespace {

using runtime::Addresses;
using runtime::BufferState;
using runtime::moved_to;
using runtime::Turn;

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

// How many of the buffer's last elements, in row-major order, lie side by side.
int64_t run_length(const BufferState& buffer) {
  if (buffer.panel != 0) return rows_in_word(buffer.dtype) > 1 ? 1 : std::min(buffer.panel, buffer.shape.back());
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

// Between dense borrowed memory and a dense buffer, a copy is itself the upload or the download. It then takes no room
// on the device, and its event tells its time.
Event cross_link(Queue& queue, const Buffer& to, const Buffer& from, Location where) {
  const runtime::Backend& backend = *detail::Internals::backend(queue.device());
  const bool is_upload = runtime::state_of(from).owner == nullptr;
  runtime::Transfer transfer = transfer_of(backend, runtime::state_of(to), &runtime::state_of(from));
  (is_upload ? transfer.from : transfer.to).reset();
  transfer.host = runtime::state_of(is_upload ? from : to).data;
  const runtime::Use uses[] = {{to, ir::Access::out, !is_upload}, {from, ir::Access::in, is_upload}};
  Event event =
      runtime::enqueue(queue, {"copy", where}, uses, [&backend, is_upload, transfer](const Turn& turn, Addresses at) {
        const runtime::DeviceMemory::Run run{at[is_upload ? 0 : 1], at[is_upload ? 1 : 0], transfer.bytes};
        if (is_upload) backend.memory()->upload({&run, 1});
        else backend.memory()->download({&run, 1});
        return backend.time_transfer(transfer, turn);
      });
  (is_upload ? backend.memory()->uploaded : backend.memory()->downloaded).add(transfer);
  return event;
}

}  // namespace

Event Queue::copy(const Buffer& to, const Buffer& from, detail::Where where) {
  const runtime::profile::Call call("Queue::copy");
  const BufferState& target = destination(to, "copy", where);
  const BufferState& source = checked_state(from, "copy", where);
  if (target.dtype != source.dtype || target.shape != source.shape)
    fail(ErrorKind::argument, where, "copy needs buffers of one type and shape, got {}{} from {}{}", target.dtype,
         shape_text(target.shape), source.dtype, shape_text(source.shape));
  const runtime::Backend& backend = *detail::Internals::backend(device_);
  if (backend.memory() != nullptr && (target.owner == nullptr) != (source.owner == nullptr) && is_dense(target) &&
      is_dense(source) && to.size() > 0)
    return cross_link(*this, to, from, where);
  const runtime::Use uses[] = {{to, ir::Access::out}, {from, ir::Access::in}};
  auto run = [&backend, transfer = transfer_of(backend, target, &source), target = moved_to(target, nullptr),
              source = moved_to(source, nullptr)](const Turn& turn, Addresses at) {
    runtime::copy_on(backend, moved_to(target, at[0]), moved_to(source, at[1]));
    return backend.time_transfer(transfer, turn);
  };
  return runtime::enqueue(*this, {"copy", where}, uses, std::move(run));
}

Event Queue::fill_with(const Buffer& buffer, detail::Number number, detail::Where where) {
  const runtime::profile::Call call("Queue::fill");
  const BufferState& target = destination(buffer, "fill", where);
  const std::optional<Word> word = fit_number(number, target.dtype);
  if (!word)
    fail(ErrorKind::argument, where, "fill got the {} {}, which does not fit a buffer of {}", number.type,
         word_text(number.word, number.type), target.dtype);
  const runtime::Backend& backend = *detail::Internals::backend(device_);
  const runtime::Use use{buffer, ir::Access::out};
  auto run = [&backend, transfer = transfer_of(backend, target, nullptr), target = moved_to(target, nullptr),
              word = *word](const Turn& turn, Addresses at) {
    runtime::fill_on(backend, moved_to(target, at[0]), word);
    return backend.time_transfer(transfer, turn);
  };
  return runtime::enqueue(*this, {"fill", where}, {&use, 1}, std::move(run));
}

}  // namespace tegula
