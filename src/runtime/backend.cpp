#include "runtime/backend.hpp"

#include "runtime/kernel_cache.hpp"

namespace tegula::runtime {

Backend::Backend(std::string name, Target target)
    : name_(std::move(name)), target_(target), cache_(std::make_unique<KernelCache>(*this)) {}

Backend::~Backend() = default;

}  // namespace tegula::runtime
