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
// launches overwrite their results. `reset` comes before each run, untimed. Not for use inside
// a queue's job.
std::vector<double> time_candidates(const Backend& backend, const std::vector<std::vector<Launch>>& candidates,
                                    int threads, const std::function<void()>& reset);

// Eight digits that are the same in every build, for text that is too long for a key.
std::string digest(std::string_view text);
// All that a winner depends on.
struct TuningKey {
  TuningKey(const Backend& backend, int thread_count, std::string name);

  std::string device;
  std::string processor;  // a digest of its kind, or of its device file
  int threads;
  std::string kernel;
  std::string code = {};  // a digest of the candidates' IR, if they are a user's
  struct Operand {
    DType dtype;
    Shape shape, strides = {};
  };
  std::vector<Operand> operands = {};
};

// Its meaning is the tuner's own.
using Winner = std::vector<Shape>;

// Where the environment says that the records are kept. Empty for nowhere.
std::string tuning_file();
// The file is read once. A record may be stale or edited, so the caller checks that it still has such a candidate.
std::optional<Winner> tuned(const TuningKey& key);
// Version 1 of the file had one line of text for a key, and one for a winner. Such keys hold digests, so a record
// cannot be converted, only looked up. `work` gives the part of the key that follows the device and the threads.
std::optional<std::string> tuned_in_version_1(const TuningKey& key, const std::function<std::string()>& work);
// If the file cannot take the record, this warns, and the record lasts until the process ends.
void keep_tuned(const TuningKey& key, const Winner& winner);

}  // namespace tegula::runtime
