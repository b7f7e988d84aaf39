#pragma once

// The lists of launches that a stream has run lately. A model's list is the same on each run, but for the addresses of
// some of its tensors, and is then replayed.

#include <list>

#include "backends/gpu/drivers/driver.hpp"
#include "runtime/backend.hpp"

namespace tegula::gpu {

class Replays {
 public:
  struct Entry {
    struct Launch {
      std::shared_ptr<const runtime::Code> code;
      std::vector<Word> words;
      std::vector<int64_t> tasks;
      std::vector<bool> is_address;  // of each word
      bool is_independent;
    };

    std::vector<Launch> launches;
    bool asserts = false;
    bool has_run = false;
    bool reports = false;
    std::unique_ptr<Recording> recording = {};
  };

  // Makes one if none is near enough. `moved` gets the places of the launches whose addresses it had to change.
  Entry& entry_for(std::span<const runtime::Launch> launches, bool asserts, std::vector<size_t>& moved);
  // They hold the address of the stream's workspace.
  void forget_recordings();

 private:
  std::list<Entry> entries_;  // the latest first
};

}  // namespace tegula::gpu
