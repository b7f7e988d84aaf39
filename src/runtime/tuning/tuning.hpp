#pragma once

// What tuners share: a quick timer, and the records of which candidate won. All of it is safe from many threads.

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/backend.hpp"

namespace tegula::runtime {

// For each candidate, the median time of a few runs, in ms; on a simulated device, the modelled time of one. The
// launches point at the host's memory, which they overwrite. `reset` comes before each run, untimed. Not for use inside
// a queue's job.
std::vector<double> time_candidates(const Backend& backend, const std::vector<std::vector<Launch>>& candidates,
                                    int threads, const std::function<void()>& reset);

// Eight digits that are the same in every build, for text that is too long for a key.
std::string digest(std::string_view text);
// The key of `work`, which names all else that the winner depends on.
std::string tuning_key(const Backend& backend, int threads, std::string_view work);

// Where the environment says that the records are kept. Empty for nowhere.
std::string tuning_file();
// The file is read once. A record may be stale or edited, so the caller checks that it still has such a candidate.
std::optional<std::string> tuned(const std::string& key);
// If the file cannot take the record, this warns, and the record lasts until the process ends.
void keep_tuned(const std::string& key, const std::string& winner);

}  // namespace tegula::runtime
