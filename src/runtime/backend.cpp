#include "runtime/backend.hpp"

#include "runtime/launch/kernel_cache.hpp"

namespace tegula::runtime {

Backend::Backend(std::string name, Target target)
    : name_(std::move(name)), target_(target), cache_(std::make_unique<KernelCache>(*this)) {}

Backend::~Backend() = default;

std::shared_ptr<const Code> Backend::code_for(const ir::Module& module) const { return cache_->code_for(module); }

Outcome Backend::run_job(std::span<const Launch> launches, const Turn& turn) const {
  run(launches, turn.threads);
  return {};
}

Outcome Backend::time_transfer(const Transfer& /*transfer*/, const Turn& turn) const {
  return {turn.ready, turn.ready};
}

}  // namespace tegula::runtime
