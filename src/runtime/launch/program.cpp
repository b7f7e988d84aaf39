#include "runtime/launch/program.hpp"

#include <list>
#include <map>
#include <mutex>

#include "base/float_mode.hpp"
#include "runtime/launch/arguments.hpp"
#include "runtime/launch/host_code.hpp"
#include "runtime/launch/kernel_cache.hpp"
#include "runtime/profile.hpp"

namespace tegula::runtime {
namespace {

struct Specialisation {
  explicit Specialisation(ir::Module module)
      : executable(std::make_shared<Executable>(Executable{std::move(module), nullptr})), host(executable->module) {}

  std::shared_ptr<Executable> executable;
  HostCode host;
  std::mutex compiling;
};

// The specialisations that differ only in pinned extents, which nothing knows before tracing.
struct Family {
  std::mutex tracing;
  std::list<Specialisation> members;
};

}  // namespace

struct Program::Specialisations {
  Family& family(const Backend& backend, std::string key) {
    const std::lock_guard lock(mutex);
    return families[{backend.cache().serial_number(), std::move(key)}];
  }

  std::mutex mutex;
  std::map<std::pair<int64_t, std::string>, Family> families;
};

Program::Program(std::string name, std::vector<detail::Parameter> formals, Tracer tracer)
    : name_(std::move(name)),
      formals_(std::move(formals)),
      tracer_(std::move(tracer)),
      specialisations_(std::make_unique<Specialisations>()) {}

Program::~Program() = default;

Launch Program::bind(const Backend& backend, std::span<const detail::Argument> arguments, Location where) {
  const DefaultFloatMode mode;  // tracing, folding and the host's own scalars all compute with floats
  const Arguments actual(name_, formals_, arguments, where);
  Specialisation& chosen = [&]() -> Specialisation& {
    Family& family = specialisations_->family(backend, actual.key());
    const std::lock_guard lock(family.tracing);
    for (Specialisation& member : family.members)
      if (actual.fits_pins(member.executable->module)) return member;
    backend.cache().count_trace();
    const profile::Call call("trace", name_);
    return family.members.emplace_back(tracer_(actual.signature(), backend.target()));
  }();
  Executable& executable = *chosen.executable;
  actual.check_outputs(executable.module);

  Launch launch{chosen.executable, actual.words(), {}, {}, actual.spaces(backend)};
  if (const std::optional<HostCode::Refusal> refusal = chosen.host.run(launch))
    fail(ErrorKind::argument, where, "kernel \"{}\" cannot take {}: {} ({}:{})", name_, actual.text(), refusal->why,
         refusal->location.file, refusal->location.line);

  const std::lock_guard lock(chosen.compiling);
  if (executable.code) return launch;
  const profile::Call call("compile or load", name_);
  executable.code = backend.code_for(executable.module);
  return launch;
}

size_t first_word(const ir::Module& module, size_t parameter) {
  size_t words = 0;
  for (size_t index = 0; index < parameter; ++index) words += 1 + 2 * module.kernel.body->argument(index)->type.rank();
  return words;
}

}  // namespace tegula::runtime
