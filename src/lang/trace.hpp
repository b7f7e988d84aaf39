#pragma once

#include <string>
#include <vector>

#include "ir/signature.hpp"
#include "tegula/kernel.hpp"

namespace tegula::lang {

// Runs a kernel's lambda and returns verified IR, with one parameter for each of the signature's entries. A list's
// buffer has access `in` unless the kernel writes it. Safe from many threads.
ir::Module trace(const std::string& name, const std::vector<detail::Parameter>& formals, const detail::Body& body,
                 const ir::Signature& signature, const Target& target, Location location, KernelOptions options = {});

}  // namespace tegula::lang
