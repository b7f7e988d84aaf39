#include "backends/gpu/drivers/memory.hpp"

#include "backends/gpu/gpu.hpp"
#include "ir/builder.hpp"
#include "runtime/profile.hpp"

namespace tegula::gpu {
namespace {

using namespace ir;
using runtime::BufferState;

constexpr int64_t moved_together = 1024;

Module trace_mover(const Signature& signature, const Target& /*target*/) {
  Module module;
  module.kernel.name = "copy";
  for (const Actual& actual : signature) {
    module.parameters.push_back(actual.parameter);
    module.kernel.body->add_argument(
        Type::view(actual.type.dtype, Shape(actual.type.rank(), dynamic), module.parameters.size() == 1));
  }
  module.parameters[0].access = Access::out;
  Value *to = module.kernel.body->argument(0), *from = module.kernel.body->argument(1);
  Builder build(*module.kernel.body);
  Values counts;
  for (int64_t axis = 0; axis < std::ssize(to->shape()); ++axis)
    counts.push_back(build.op(Opcode::extent, {to}, {axis}));
  counts.back() = build.trip_count(build.index(0), counts.back(), build.index(moved_together));
  build.open(Opcode::phase, counts);
  Values operands = build.enter_like(counts);
  operands.back() = build.op(Opcode::mul, {operands.back(), build.index(moved_together)});
  operands.insert(operands.begin(), from);
  operands.push_back(build.constant(0, Type::tile(to->dtype())));
  operands.back() = build.build({Opcode::load, operands, {}, Type::tile({}, {moved_together})});
  operands.front() = to;
  build.op(Opcode::store, operands);
  build.op(Opcode::yield, {});
  build.close();
  build.op(Opcode::yield, {});
  return module;
}

// With at least one axis, and as bits, so that few kernels serve all buffers.
Buffer as_bits(const BufferState& buffer) {
  const DType type = buffer.dtype == boolean ? u8 : bits_type(buffer.dtype);
  if (is_dense(buffer) && element_count(buffer.shape) == 1) return Buffer::wrap(buffer.data, type, {1});
  return Buffer::wrap(buffer.data, type, buffer.shape, buffer.strides);
}

int64_t bytes_in(std::span<const Memory::Run> runs) {
  int64_t bytes = 0;
  for (const Memory::Run& run : runs) bytes += run.bytes;
  return bytes;
}

}  // namespace

Memory::Memory(const runtime::Backend& backend, Pool& pool)
    : backend_(backend), pool_(pool), mover_("copy", {detail::Parameter::out, detail::Parameter::in}, trace_mover) {}

void Memory::on_stream(const std::function<void(Stream&)>& work, bool is_immediate) const {
  const std::shared_ptr<Pool::Lane> lane =
      is_immediate && pool_.capture() != nullptr ? pool_.lease_own() : pool_.lease();
  work(*lane->stream);
  if (pool_.driver().dialect.is_timed) lane->stream->finish();
  lane->finish();
}

std::shared_ptr<std::byte> Memory::allocate(int64_t bytes, Space /*space*/) {
  std::shared_ptr<std::byte> memory = pool_.allocate(bytes);
  if (memory && bytes > 0) on_stream([&](Stream& stream) { stream.clear(memory.get(), round_up(bytes, 8)); }, true);
  return memory;
}

// A graph's replays would meet other runs in the usual arena.
std::byte* Memory::lend_arena(int64_t bytes) {
  const OnStream* scope = OnStream::current(pool_);
  if (scope == nullptr || (!scope->stream.allocate && !scope->capture)) return nullptr;
  void* const arena = scope->stream.allocate ? scope->stream.allocate(bytes) : pool_.allocate(bytes).get();
  if (arena == nullptr) fail(ErrorKind::device, "{} has no room for {} bytes of activations", backend_.name(), bytes);
  return static_cast<std::byte*>(arena);
}

void Memory::keep_for_replays(const Buffer& buffer) {
  if (Capture* capture = pool_.capture()) capture->keep(std::make_shared<Buffer>(buffer));
}

void Memory::upload(std::span<const Run> runs) {
  const runtime::profile::Call call(backend_, "upload", bytes_in(runs));
  on_stream(
      [&](Stream& stream) {
        for (const Run& run : runs)
          if (run.bytes > 0) stream.upload(run.device, run.host, run.bytes);
        stream.finish();
      },
      true);
}

void Memory::download(std::span<const Run> runs) {
  if (pool_.capture() != nullptr)
    fail(ErrorKind::unsupported, "a CUDA graph cannot capture work whose shapes or branches depend on data");
  const runtime::profile::Call call(backend_, "download", bytes_in(runs));
  on_stream(
      [&](Stream& stream) {
        for (const Run& run : runs)
          if (run.bytes > 0) stream.download(run.host, run.device, run.bytes);
        stream.finish();
      },
      true);
}

void Memory::copy(const BufferState& to, const BufferState& from) {
  const int64_t bytes = element_count(to.shape) * bytes_of(to.dtype);
  if (bytes == 0) return;
  if (addresses_of(to).overlaps(addresses_of(from))) {
    const Buffer snapshot = runtime::allocate_on(backend_, from.shape, from.dtype);
    copy(runtime::state_of(snapshot), from);
    return copy(to, runtime::state_of(snapshot));
  }
  if (is_dense(to) && is_dense(from))
    return on_stream([&](Stream& stream) { stream.copy(to.data, from.data, bytes); }, false);
  const detail::Argument arguments[] = {as_bits(to), as_bits(from)};
  const runtime::Launch launch = mover_.bind(backend_, arguments);
  backend_.run({&launch, 1}, 1);
}

void Memory::fill(const BufferState& to, Word word) {
  const Buffer element({}, to.dtype);
  write_word(runtime::state_of(element).data, to.dtype, word);
  const Buffer sent = runtime::sent_to(backend_, element);
  copy(to, {nullptr, runtime::state_of(sent).data, to.dtype, to.shape, Shape(to.shape.size())});
}

}  // namespace tegula::gpu
