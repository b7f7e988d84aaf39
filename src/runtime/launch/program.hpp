#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "ir/signature.hpp"
#include "runtime/backend.hpp"
#include "tegula/queue.hpp"

namespace tegula::runtime {

// What a tg::Kernel holds: how to trace it, and the specialisations made so far.
class Program {
 public:
  using Tracer = std::function<ir::Module(const ir::Signature&, const Target&)>;

  Program(std::string name, std::vector<detail::Parameter> formals, Tracer tracer);
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;
  ~Program();

  const std::string& name() const { return name_; }
  const std::vector<detail::Parameter>& formals() const { return formals_; }
  // For code that runs elsewhere: nothing is checked, compiled or kept.
  ir::Module trace(const ir::Signature& signature, const Target& target) const { return tracer_(signature, target); }

  // Checks the arguments, finds or makes the specialisation that fits them, checks its `require`s and counts its tasks.
  // It reads no buffer's contents. Safe from many threads, which compile different specialisations side by side.
  Launch bind(const Backend& backend, std::span<const detail::Argument> arguments, Location where = {});

 private:
  struct Specialisations;

  std::string name_;
  std::vector<detail::Parameter> formals_;
  Tracer tracer_;
  std::unique_ptr<Specialisations> specialisations_;
};

// Where in Launch::words a parameter starts. Writing another address there moves the launch to other memory, which must
// have the same alignment and overlaps.
size_t first_word(const ir::Module& module, size_t parameter);

}  // namespace tegula::runtime
