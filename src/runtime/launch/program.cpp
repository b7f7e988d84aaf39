#include "runtime/launch/program.hpp"

#include <fmt/ranges.h>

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

// "(f32[3, 4], 2.5)"
std::string arguments_text(const ir::Module& module, std::span<const Word> words) {
  std::vector<std::string> texts;
  for (const auto& parameter : module.kernel.body->arguments) {
    const std::span own = words.subspan(first_word(module, texts.size()));
    const Shape shape(own.begin() + 1, own.begin() + 1 + parameter->type.rank());
    texts.push_back(parameter->type.is_view() ? fmt::format("{}{}", parameter->dtype(), shape_text(shape))
                                              : word_text(own[0], parameter->dtype()));
  }
  return fmt::format("({})", fmt::join(texts, ", "));
}

// The specialisations that differ only in pinned extents, which nothing knows before tracing.
struct Family {
  std::mutex tracing;
  std::list<Specialisation> members;
};

}  // namespace

Specialisation::Specialisation(ir::Module module)
    : executable_(std::make_shared<Executable>(Executable{std::move(module), nullptr})), host_(executable_->module) {}

std::shared_ptr<const Executable> Specialisation::compiled(const Backend& backend) {
  const std::lock_guard lock(compiling_);
  if (executable_->code) return executable_;
  const DefaultFloatMode mode;
  const profile::Call call("compile or load", module().kernel.name);
  executable_->code = backend.code_for(module());
  return executable_;
}

void Specialisation::count_tasks(Launch& launch, Location where) const {
  launch.tasks.clear();
  if (const std::optional<HostCode::Refusal> refusal = host_.run(launch))
    fail(ErrorKind::argument, where, "kernel \"{}\" cannot take {}: {} ({}:{})", module().kernel.name,
         arguments_text(module(), launch.words), refusal->why, refusal->location.file, refusal->location.line);
}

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

Specialisation& Program::find_or_trace(const Backend& backend, std::string key, const auto& fits_pins,
                                       const auto& signature) {
  Family& family = specialisations_->family(backend, std::move(key));
  const std::lock_guard lock(family.tracing);
  for (Specialisation& member : family.members)
    if (fits_pins(member.module())) return member;
  backend.cache().count_trace();
  const profile::Call call("trace", name_);
  return family.members.emplace_back(tracer_(signature(), backend.target()));
}

Specialisation& Program::specialise(const Backend& backend, const ir::Signature& signature) {
  const DefaultFloatMode mode;
  return find_or_trace(
      backend, key_of(signature), [&](const ir::Module& module) { return fits_pins(module, signature); },
      [&] { return signature; });
}

Launch Program::bind(const Backend& backend, std::span<const detail::Argument> arguments, Location where) {
  const DefaultFloatMode mode;  // tracing, folding and the host's own scalars all compute with floats
  const Arguments actual(name_, formals_, arguments, where);
  Specialisation& chosen = find_or_trace(
      backend, actual.key(), [&](const ir::Module& module) { return actual.fits_pins(module); },
      [&] { return actual.signature(); });
  actual.check_outputs(chosen.module());
  Launch launch{nullptr, actual.words(), {}, {}, actual.spaces(backend)};
  chosen.count_tasks(launch, where);
  launch.executable = chosen.compiled(backend);
  return launch;
}

size_t first_word(const ir::Module& module, size_t parameter) {
  size_t words = 0;
  for (size_t index = 0; index < parameter; ++index) words += 1 + 2 * module.kernel.body->argument(index)->type.rank();
  return words;
}

}  // namespace tegula::runtime
