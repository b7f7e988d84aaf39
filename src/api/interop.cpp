#include "tegula/interop.hpp"

#include "backends/gpu/gpu.hpp"
#include "runtime/launch/private_arguments.hpp"
#include "runtime/launch/program.hpp"
#include "runtime/memory/buffer.hpp"
#include "runtime/queue/schedule.hpp"
#include "runtime/queue/submit.hpp"
#include "runtime/threads/team.hpp"

namespace tegula {

void share_openmp_threads() { runtime::prefer_openmp_threads(); }

void run_now(const Device& device, const Kernel& kernel, std::span<const KernelArgument> arguments,
             std::optional<CudaStream> stream) {
  const runtime::Backend& backend = *detail::Internals::backend(device);
  std::vector<detail::Argument> values;
  for (const KernelArgument& argument : arguments) values.push_back(argument.value);
  std::optional<gpu::OnStream> scope;
  if (stream) scope.emplace(backend, *stream);
  if (!stream && backend.memory() != nullptr) {
    Queue queue(device);
    return runtime::submit(queue, kernel, values, {}).first.wait();
  }
  const runtime::Launch launch = detail::Internals::program(kernel)->bind(backend, values);
  if (!stream) {
    std::vector<Buffer> read, written;
    auto parameter = launch.executable->module.parameters.begin();
    for (const Buffer* buffer : runtime::buffers_of(values))
      if (const bool writes = (parameter++)->access != ir::Access::in; buffer != nullptr)
        (writes ? written : read).push_back(*buffer);
    runtime::wait_to_use(read, written);
  }
  backend.run({&launch, 1}, device.threads());
}

bool may_write(const Kernel& kernel, std::size_t index) {
  using detail::Parameter;
  const std::vector<Parameter>& formals = detail::Internals::program(kernel)->formals();
  if (index >= formals.size()) return !formals.empty() && formals.back() == Parameter::list;
  return formals[index] != Parameter::in && formals[index] != Parameter::scalar;
}

HostMemory host_memory(const Buffer& buffer) {
  if (detail::Internals::state(buffer) == nullptr) fail(ErrorKind::argument, "the Buffer was moved from");
  const runtime::BufferState& state = runtime::state_of(buffer);
  if (state.panel != 0) fail(ErrorKind::argument, "a packed buffer has no strides; read it with copy_to");
  runtime::wait_to_read(buffer);
  return {state.data, state.strides, state.writable};
}

}  // namespace tegula
