#include "runtime/launch/reports.hpp"

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <map>
#include <mutex>

#include "base/format.hpp"
#include "base/settings.hpp"
#include "tegula/npy.hpp"

namespace tegula::runtime {
namespace {

// A model's own kernels go by their node: their lines and tasks would mean nothing to its user.
[[noreturn]] void fail_at(const Launch& launch, const ir::Op& op, int64_t task, std::string_view deed,
                          std::string_view why, std::optional<int64_t> status = {}) {
  if (!launch.label.empty() && !launch.is_custom) fail(ErrorKind::fault, "{}: {}", launch.label, why);
  throw Error(ErrorKind::fault,
              fmt::format("{}{}kernel \"{}\" {} in task {}{}{}", launch.label, launch.label.empty() ? "" : ": ",
                          launch.executable->module.kernel.name, deed, task, why.empty() ? "" : ": ", why),
              std::string(op.location.file), op.location.line, status);
}

int64_t earlier_dumps(const std::string& stem) {
  static std::mutex mutex;
  static auto* const counts = new std::map<std::string, int64_t>;  // a static Queue may outlive other statics
  const std::lock_guard lock(mutex);
  return (*counts)[stem]++;
}

void write_dump(const ir::Op& op, int64_t task, const TileValue& tile) {
  const DType type = tile.dtype == bf16 ? f32 : tile.dtype;  // NumPy has no bf16
  std::string bytes(tile.elements.size() * size_of(type), '\0');
  for (size_t index = 0; index < tile.elements.size(); ++index)
    write_word(reinterpret_cast<std::byte*>(&bytes[index * size_of(type)]), type, tile.elements[index]);
  const std::filesystem::path folder = dump_folder();
  const std::string stem = folder / fmt::format("{}_task{}", op.text, task);
  const std::string path = fmt::format("{}_{}.npy", stem, earlier_dumps(stem));
  std::error_code ignored;  // the write says more
  std::filesystem::create_directories(folder, ignored);
  std::ofstream file(path, std::ios::binary);
  file << detail::npy_header(type, tile.shape) << bytes << std::flush;
  if (!file) fail(ErrorKind::file, op.location, "cannot write {}: {}", path, std::generic_category().message(errno));
}

}  // namespace

const ir::Op& site_op(const ir::Module& module, int64_t site) {
  const ir::Op* found = nullptr;
  const auto look = [&](const ir::Op& op) {
    if (op.info().family == ir::Family::report && op.attributes[0] == site) found = &op;
  };
  for (const ir::Function& function : module.functions) ir::walk(*function.body, look);
  ir::walk(*module.kernel.body, look);
  if (found == nullptr) fail(ErrorKind::internal, "kernel \"{}\" has no site {}", module.kernel.name, site);
  return *found;
}

void fail_check(const Launch& launch, int64_t site, int64_t task) {
  const ir::Op& op = site_op(launch.executable->module, site);
  fail_at(launch, op, task, "failed a check", op.text);
}

void fail_deadlock(const Launch& launch, Waiting waiting, Waiting missing) {
  const ir::Module& module = launch.executable->module;
  std::vector<Location> barriers;
  ir::walk(*module.kernel.body, [&](const ir::Op& op) {
    if (op.code == ir::Opcode::barrier) barriers.push_back(op.location);
  });
  fail(ErrorKind::fault, barriers[waiting.barrier],
       "kernel \"{}\" is in a deadlock: task {} waits at this barrier, but task {} {}", module.kernel.name,
       waiting.task, missing.task,
       missing.barrier < 0 ? "has ended" : fmt::format("waits at the one at line {}", barriers[missing.barrier].line));
}

void print_site(const Launch& launch, int64_t site, int64_t task, std::span<const std::vector<Word>> values) {
  const ir::Op& op = site_op(launch.executable->module, site);
  std::vector<TileValue> tiles;
  for (const ir::Value* operand : op.operands) {
    const Shape shape =
        operand->type.is_view() ? Shape(op.attributes.begin() + 2, op.attributes.end()) : operand->shape();
    tiles.push_back({operand->dtype(), shape, values[tiles.size()]});
  }
  switch (ir::purpose_of(op)) {
    case ir::Purpose::dump: return write_dump(op, task, tiles[0]);
    case ir::Purpose::abort: fail_at(launch, op, task, "aborted", format_tiles(op.text, tiles));
    case ir::Purpose::check: fail_at(launch, op, task, "failed a check", format_tiles(op.text, tiles));
    case ir::Purpose::exit: fail_at(launch, op, task, "exited with status " + tile_text(tiles[0]), "", values[0][0]);
    case ir::Purpose::line: break;
  }
  const std::string line = fmt::format("[task {}] {}\n", task, format_tiles(op.text, tiles));
  std::fwrite(line.data(), 1, line.size(), stdout);
  std::fflush(stdout);
}

}  // namespace tegula::runtime
