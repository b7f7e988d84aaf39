#include <algorithm>

#include "base/internals.hpp"
#include "runtime/program.hpp"
#include "runtime/schedule.hpp"

namespace tegula {

Event Queue::enqueue(detail::KernelAt kernel, const std::vector<detail::Argument>& arguments) {
  const std::shared_ptr<runtime::Backend>& backend = detail::Internals::backend(device_);
  runtime::Launch launch = detail::Internals::program(kernel.kernel)->bind(*backend, arguments, kernel.where);

  std::vector<runtime::Use> uses;
  auto parameter = launch.executable->module.parameters.begin();
  const auto use = [&](const Buffer& buffer) { uses.push_back({buffer, (parameter++)->access != ir::Access::in}); };
  for (const detail::Argument& argument : arguments) {
    if (const auto* buffer = std::get_if<Buffer>(&argument)) use(*buffer);
    else if (const auto* list = std::get_if<std::vector<Buffer>>(&argument)) std::ranges::for_each(*list, use);
    else ++parameter;
  }
  std::shared_ptr<const runtime::Executable> executable = launch.executable;
  Event event = runtime::enqueue(*this, uses, [backend, launch = std::move(launch)](const runtime::Turn& turn) {
    return backend->run_job({&launch, 1}, turn);
  });
  event.backend_ = backend;
  event.kernel_ = std::move(executable);
  return event;
}

std::string Event::remarks() const { return kernel_ != nullptr ? ir::remarks_text(backend_->remarks(*kernel_)) : ""; }

}  // namespace tegula
