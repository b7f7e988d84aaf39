#include "runtime/queue/submit.hpp"

#include <algorithm>
#include <bit>

#include "base/internals.hpp"
#include "runtime/launch/program.hpp"
#include "runtime/profile.hpp"

namespace tegula {
namespace {

// Points the launch's views at the memory that the device has for them.
void relocate(runtime::Launch& launch, runtime::Addresses addresses) {
  auto word = launch.words.begin();
  auto address = addresses.begin();
  for (const auto& parameter : launch.executable->module.kernel.body->arguments) {
    if (parameter->type.is_view()) *word = std::bit_cast<Word>(*address++);
    word += 1 + 2 * static_cast<int64_t>(parameter->type.rank());
  }
}

}  // namespace

std::pair<Event, std::shared_ptr<const runtime::Executable>> runtime::submit(
    Queue& queue, const Kernel& kernel, std::span<const detail::Argument> arguments, Location where) {
  const std::shared_ptr<runtime::Backend>& backend = detail::Internals::backend(queue.device());
  runtime::Launch launch = detail::Internals::program(kernel)->bind(*backend, arguments, where);

  std::vector<runtime::Use> uses;
  uses.reserve(launch.executable->module.parameters.size());
  auto parameter = launch.executable->module.parameters.begin();
  const auto use = [&](const Buffer& buffer) { uses.push_back({buffer, (parameter++)->access}); };
  for (const detail::Argument& argument : arguments) {
    if (const auto* buffer = std::get_if<Buffer>(&argument)) use(*buffer);
    else if (const auto* list = std::get_if<std::vector<Buffer>>(&argument)) std::ranges::for_each(*list, use);
    else ++parameter;
  }
  std::shared_ptr<const runtime::Executable> executable = launch.executable;
  auto run = [&backend = *backend, launch = std::move(launch)](const runtime::Turn& turn,
                                                               runtime::Addresses addresses) mutable {
    relocate(launch, addresses);
    return backend.run_job({&launch, 1}, turn);
  };
  return {runtime::enqueue(queue, {kernel.name(), where}, uses, std::move(run)), std::move(executable)};
}

Event Queue::enqueue(detail::KernelAt kernel, const std::vector<detail::Argument>& arguments) {
  const runtime::profile::Call call("Queue::submit", kernel.kernel.name());
  auto [event, executable] = runtime::submit(*this, kernel.kernel, arguments, kernel.where);
  event.backend_ = detail::Internals::backend(device_);
  event.kernel_ = std::move(executable);
  return event;
}

std::string Event::remarks() const { return kernel_ != nullptr ? ir::remarks_text(backend_->remarks(*kernel_)) : ""; }

}  // namespace tegula
