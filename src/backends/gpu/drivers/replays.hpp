#pragma once

// The lists of launches that a stream has run lately. A model's list is the same on each run, and is then replayed.

#include <functional>
#include <list>
#include <memory>
#include <span>
#include <vector>

#include "runtime/backend.hpp"

namespace tegula::gpu {

class Replays {
 public:
  struct Entry {
    struct Launch {
      std::shared_ptr<const runtime::Code> code;
      std::vector<Word> words;
      std::vector<int64_t> tasks;
    };

    std::vector<Launch> launches;
    bool has_run = false;
    bool reports = false;
    std::function<void()> replay = {};
  };

  // Makes one if there is none.
  Entry& entry_for(std::span<const runtime::Launch> launches);
  // They hold the address of the stream's workspace.
  void forget_recordings();

 private:
  std::list<Entry> entries_;  // the latest first
};

}  // namespace tegula::gpu
