#include <algorithm>
#include <bit>

#include "base/internals.hpp"
#include "runtime/program.hpp"
#include "runtime/schedule.hpp"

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

Event Queue::enqueue(detail::KernelAt kernel, const std::vector<detail::Argument>& arguments) {
  const std::shared_ptr<runtime::Backend>& backend = detail::Internals::backend(device_);
  runtime::Launch launch = detail::Internals::program(kernel.kernel)->bind(*backend, arguments, kernel.where);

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
  Event event = runtime::enqueue(*this, {kernel.kernel.name(), kernel.where}, uses, std::move(run));
  event.backend_ = backend;
  event.kernel_ = std::move(executable);
  return event;
}

std::string Event::remarks() const { return kernel_ != nullptr ? ir::remarks_text(backend_->remarks(*kernel_)) : ""; }

}  // namespace tegula
