#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "ir/signature.hpp"
#include "runtime/backend.hpp"
#include "runtime/launch/host_code.hpp"
#include "tegula/queue.hpp"

namespace tegula::runtime {

// A kernel, traced for one kind of arguments. Safe from many threads.
class Specialisation {
 public:
  explicit Specialisation(ir::Module module);

  const ir::Module& module() const { return executable_->module; }
  // The first call compiles it, or loads it from a cache.
  std::shared_ptr<const Executable> compiled(const Backend& backend);
  // Fills in the launch's task counts from its words. Throws unless they meet the kernel's `require`s.
  void count_tasks(Launch& launch, Location where = {}) const;

 private:
  std::shared_ptr<Executable> executable_;
  HostCode host_;
  std::mutex compiling_;
};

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
  // Finds or traces the one for arguments that are not there yet. It lasts as long as the program.
  Specialisation& specialise(const Backend& backend, const ir::Signature& signature);
  // Checks the arguments, finds or makes the specialisation that fits them, checks its `require`s and counts its tasks.
  // It reads no buffer's contents. Safe from many threads, which compile different specialisations side by side.
  Launch bind(const Backend& backend, std::span<const detail::Argument> arguments, Location where = {});

 private:
  struct Specialisations;

  Specialisation& find_or_trace(const Backend& backend, std::string key, const auto& fits_pins, const auto& signature);

  std::string name_;
  std::vector<detail::Parameter> formals_;
  Tracer tracer_;
  std::unique_ptr<Specialisations> specialisations_;
};

// Where in Launch::words a parameter starts. Writing another address there moves the launch to other memory, which must
// have the same alignment and overlaps.
size_t first_word(const ir::Module& module, size_t parameter);

}  // namespace tegula::runtime
