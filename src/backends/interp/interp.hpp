#pragma once

#include <memory>

#include "runtime/backend.hpp"

namespace tegula::interp {

std::shared_ptr<runtime::Backend> make_backend();

}  // namespace tegula::interp
