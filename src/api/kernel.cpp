#include "lang/trace.hpp"
#include "runtime/launch/program.hpp"

namespace tegula {

Kernel::Kernel(std::string name, std::vector<detail::Parameter> parameters, detail::Body body, KernelOptions options,
               detail::Where where) {
  auto tracer = [name, parameters, body = std::move(body), options, where](const ir::Signature& signature,
                                                                           const Target& target) {
    return lang::trace(name, parameters, body, signature, target, where, options);
  };
  program_ = std::make_shared<runtime::Program>(std::move(name), std::move(parameters), std::move(tracer));
}

const std::string& Kernel::name() const { return program_->name(); }

}  // namespace tegula
