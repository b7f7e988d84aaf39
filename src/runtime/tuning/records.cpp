// The file is {"version": 1, "records": {KEY: WINNER, ...}}.

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>
#include <zlib.h>

#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <mutex>
#include <nlohmann/json.hpp>

#include "runtime/launch/disk_cache.hpp"
#include "runtime/queue/job.hpp"
#include "runtime/tuning/tuning.hpp"

namespace tegula::runtime {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

constexpr int format_version = 1;

void require_success(bool succeeded, const fs::path& file) {
  if (!succeeded) throw std::system_error(errno, std::generic_category(), file);
}

// Throws unless the file is absent, empty or of this format.
json read_document(const fs::path& file) {
  if (!fs::exists(file) || fs::file_size(file) == 0) return {{"version", format_version}, {"records", json::object()}};
  std::ifstream stream(file);
  require_success(stream.is_open(), file);
  json document = json::parse(stream, nullptr, false);
  const json version = document.contains("version") ? document["version"] : json();
  if (version.is_number_integer() && version > format_version)
    throw std::runtime_error(fmt::format("it has format version {}, and this Tegula reads {}; upgrade to use it",
                                         version.dump(), format_version));
  if (version != format_version || !document["records"].is_object() ||
      !std::all_of(document["records"].begin(), document["records"].end(), std::mem_fn(&json::is_string)))
    throw std::runtime_error("it is damaged or of another kind; mend it or move it away");
  return document;
}

// Writers take turns and each reads the file anew, so none loses another's records. Readers need no lock, since the
// new file takes the old one's place whole.
void add_to_file(const std::string& path, const std::string& key, const std::string& winner) {
  const std::string file = fs::weakly_canonical(fs::absolute(path)), lock_file = file + ".lock", draft = file + ".new";
  if (fs::exists(file) && !fs::is_regular_file(file)) throw std::runtime_error("it is not a file");
  fs::create_directories(fs::path(file).parent_path());
  const Descriptor lock(open(lock_file.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  require_success(lock.is_open() && TEMP_FAILURE_RETRY(flock(lock.number(), LOCK_EX)) == 0, lock_file);

  json document = read_document(file);
  document["records"][key] = winner;
  const std::string text = document.dump(2) + '\n';
  const Descriptor out(open(draft.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0666));
  errno = ENOSPC;  // a short write sets none
  require_success(out.is_open() && write(out.number(), text.data(), text.size()) == std::ssize(text), draft);
  require_success(fsync(out.number()) == 0, draft);
  if (fs::exists(file)) fs::permissions(draft, fs::status(file).permissions());
  fs::rename(draft, file);
}

class Records {
 public:
  std::optional<std::string> find(const std::string& key) {
    const std::lock_guard lock(mutex_);
    follow_environment();
    const auto found = winners_.find(key);
    return found != winners_.end() ? std::optional(found->second) : std::nullopt;
  }

  void keep(const std::string& key, const std::string& winner) {
    const std::lock_guard lock(mutex_);
    follow_environment();
    winners_[key] = winner;
    use_file("save tuning records in", [&] { add_to_file(path_, key, winner); });
  }

 private:
  void follow_environment() {
    std::string path = tuning_file();
    if (path == path_) return;
    path_ = std::move(path);
    winners_.clear();
    last_warning_.clear();
    use_file("read tuning records from", [&] { read_document(path_).at("records").get_to(winners_); });
  }

  // Records only make things faster, so a bad file stops nothing.
  void use_file(std::string_view purpose, const std::function<void()>& action) try {
    if (!path_.empty()) action();
  } catch (const std::exception& error) {
    std::string warning = fmt::format("tegula: cannot {} {}: {}\n", purpose, path_, error.what());
    if (warning != last_warning_) std::fputs(warning.c_str(), stderr);
    last_warning_ = std::move(warning);
  }

  std::mutex mutex_;
  std::string path_;
  std::map<std::string, std::string> winners_;
  std::string last_warning_;
};

}  // namespace

std::string digest(std::string_view text) {
  return fmt::format("{:08x}", crc32_z(0, reinterpret_cast<const Bytef*>(text.data()), text.size()));
}

std::string tuning_key(const Backend& backend, int threads, std::string_view work) {
  return fmt::format("{} {}, threads {}: {}", backend.name(), digest(backend.cache_key()), threads, work);
}

std::string tuning_file() {
  if (const char* chosen = std::getenv("TEGULA_TUNING_FILE")) return chosen;
  if (const char* state = std::getenv("XDG_STATE_HOME"); state != nullptr && state[0] == '/')
    return std::string(state) + "/tegula/tuning.json";
  const char* home = std::getenv("HOME");
  return home != nullptr && home[0] != '\0' ? std::string(home) + "/.local/state/tegula/tuning.json" : std::string();
}

std::optional<std::string> tuned(const std::string& key) { return everlasting<Records>().find(key); }

void keep_tuned(const std::string& key, const std::string& winner) { everlasting<Records>().keep(key, winner); }

}  // namespace tegula::runtime
