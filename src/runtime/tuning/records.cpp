// The file is {"version": 2, "records": [{"key": {...}, "winner": [...]}, ...]}. One of version 1 is read as if its
// records stood under "version_1_records", and they are put there when the file is next written.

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

#include "base/everlasting.hpp"
#include "runtime/launch/disk_cache.hpp"
#include "runtime/tuning/tuning.hpp"

namespace tegula::runtime {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

constexpr int format_version = 2;
constexpr const char* old_records = "version_1_records";

void require_success(bool succeeded, const fs::path& file) {
  if (!succeeded) throw std::system_error(errno, std::generic_category(), file);
}

json json_of(const TuningKey& key) {
  json own = {{"device", key.device}, {"processor", key.processor}, {"threads", key.threads}, {"kernel", key.kernel}};
  if (!key.code.empty()) own["code"] = key.code;
  json& operands = own["operands"] = json::array();
  for (const auto& [dtype, shape, strides] : key.operands) {
    operands.push_back({{"type", fmt::format("{}", dtype)}, {"shape", shape}});
    if (!strides.empty()) operands.back()["strides"] = strides;
  }
  return own;
}

bool has_only(const json& list, bool (*is_right)(const json&)) {
  return std::all_of(list.begin(), list.end(), is_right);
}

bool is_record(const json& record) {
  const auto is_numbers = [](const json& list) {
    return list.is_array() && has_only(list, [](const json& item) { return item.is_number_integer(); });
  };
  return record.contains("key") && record.contains("winner") && record["winner"].is_array() &&
         has_only(record["winner"], is_numbers);
}

// Throws unless the file is absent, empty or of this format or an earlier one.
json read_document(const fs::path& file) {
  if (!fs::exists(file) || fs::file_size(file) == 0) return {{"version", format_version}, {"records", json::array()}};
  std::ifstream stream(file);
  require_success(stream.is_open(), file);
  json document = json::parse(stream, nullptr, false);
  const json version = document.contains("version") ? document["version"] : json();
  if (version.is_number_integer() && version > format_version)
    throw std::runtime_error(fmt::format("it has format version {}, and this Tegula reads {}; upgrade to use it",
                                         version.dump(), format_version));
  if (version == 1) {
    document[old_records] = json(document["records"]);
    document.update({{"version", format_version}, {"records", json::array()}});
  }
  const json old = document.contains(old_records) ? document[old_records] : json::object();
  if ((version != 1 && version != format_version) || !document["records"].is_array() ||
      !has_only(document["records"], is_record) || !old.is_object() ||
      !has_only(old, [](const json& winner) { return winner.is_string(); }))
    throw std::runtime_error("it is damaged or of another kind; mend it or move it away");
  return document;
}

// With each record on one line, so that a person can find and delete one.
std::string text_of(json document) {
  std::string records;
  for (const json& record : document["records"])
    records += fmt::format("{}\n    {}", records.empty() ? "" : ",", record.dump());
  document.erase("records");
  return fmt::format("{{\n  \"records\": [{}\n  ],{}", records, document.dump(2).substr(1));
}

// Writers take turns and each reads the file anew, so none loses another's records. Readers need no lock, since the
// new file takes the old one's place whole.
void add_to_file(const std::string& path, const json& key, const Winner& winner) {
  const std::string file = fs::weakly_canonical(fs::absolute(path)), lock_file = file + ".lock", draft = file + ".new";
  if (fs::exists(file) && !fs::is_regular_file(file)) throw std::runtime_error("it is not a file");
  fs::create_directories(fs::path(file).parent_path());
  const Descriptor lock(open(lock_file.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  require_success(lock.is_open() && TEMP_FAILURE_RETRY(flock(lock.number(), LOCK_EX)) == 0, lock_file);

  json document = read_document(file);
  std::erase_if(document["records"].get_ref<json::array_t&>(),
                [&](const json& record) { return record["key"] == key; });
  document["records"].push_back({{"key", key}, {"winner", winner}});
  const std::string text = text_of(std::move(document)) + '\n';
  const Descriptor out(open(draft.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0666));
  errno = ENOSPC;  // a short write sets none
  require_success(out.is_open() && write(out.number(), text.data(), text.size()) == std::ssize(text), draft);
  require_success(fsync(out.number()) == 0, draft);
  if (fs::exists(file)) fs::permissions(draft, fs::status(file).permissions());
  fs::rename(draft, file);
}

class Records {
 public:
  std::optional<Winner> find(const json& key) {
    const std::lock_guard lock(mutex_);
    follow_environment();
    const auto found = winners_.find(key);
    return found != winners_.end() ? std::optional(found->second) : std::nullopt;
  }

  std::optional<std::string> find_old(const std::function<std::string()>& key) {
    const std::lock_guard lock(mutex_);
    follow_environment();
    const auto found = old_winners_.empty() ? old_winners_.end() : old_winners_.find(key());
    return found != old_winners_.end() ? std::optional(found->second) : std::nullopt;
  }

  void keep(const json& key, const Winner& winner) {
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
    old_winners_.clear();
    last_warning_.clear();
    use_file("read tuning records from", [&] {
      const json document = read_document(path_);
      for (const json& record : document["records"]) record["winner"].get_to(winners_[record["key"]]);
      document.value(old_records, json::object()).get_to(old_winners_);
    });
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
  std::map<json, Winner> winners_;
  std::map<std::string, std::string> old_winners_;
  std::string last_warning_;
};

}  // namespace

std::string digest(std::string_view text) {
  return fmt::format("{:08x}", crc32_z(0, reinterpret_cast<const Bytef*>(text.data()), text.size()));
}

TuningKey::TuningKey(const Backend& backend, int thread_count, std::string name)
    : device(backend.name()), processor(digest(backend.cache_key())), threads(thread_count), kernel(std::move(name)) {}

std::string tuning_file() {
  if (const char* chosen = std::getenv("TEGULA_TUNING_FILE")) return chosen;
  if (const char* state = std::getenv("XDG_STATE_HOME"); state != nullptr && state[0] == '/')
    return std::string(state) + "/tegula/tuning.json";
  const char* home = std::getenv("HOME");
  return home != nullptr && home[0] != '\0' ? std::string(home) + "/.local/state/tegula/tuning.json" : std::string();
}

std::optional<Winner> tuned(const TuningKey& key) { return everlasting<Records>().find(json_of(key)); }

std::optional<std::string> tuned_in_version_1(const TuningKey& key, const std::function<std::string()>& work) {
  return everlasting<Records>().find_old(
      [&] { return fmt::format("{} {}, threads {}: {}", key.device, key.processor, key.threads, work()); });
}

void keep_tuned(const TuningKey& key, const Winner& winner) { everlasting<Records>().keep(json_of(key), winner); }

}  // namespace tegula::runtime
