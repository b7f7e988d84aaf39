#pragma once

// Memory that `tegula profile` shares with the processes of the program, so that what they append outlives a crash.
// Each entry is a line with a JSON array: profile.cpp writes them, and profiler/trace.cpp reads them.

#include <atomic>
#include <cstdint>
#include <string>
#include <string_view>

namespace tegula::runtime::profile {

class Log {
 public:
  // More would make a trace that neither Perfetto nor `tegula report` opens at once.
  static constexpr int64_t most_events = 500'000, most_spans = 400'000;

  // Only the pages that are written take memory.
  Log();
  // Throws unless the location is another Log's, made by the same build.
  explicit Log(const std::string& location);
  Log(const Log&) = delete;
  Log& operator=(const Log&) = delete;
  ~Log();

  std::string location() const;
  int64_t new_number() const { return ++header_->numbers; }
  // Whether there is still room for so many.
  bool admits_events(int64_t count) const { return (header_->events += count) <= most_events; }
  bool admits_spans(int64_t count) const { return (header_->spans += count) <= most_spans; }
  bool is_full() const;
  // Gives the entry's place, where it may be changed later; or null if it does not fit.
  char* append(std::string_view entry) const;
  // An entry that a crash has cut short ends in zeros.
  std::string_view text() const;

 private:
  struct Header {
    int64_t layout;
    std::atomic<int64_t> bytes, events, spans, numbers;
  };

  void map();

  int descriptor_;
  Header* header_ = nullptr;
};

}  // namespace tegula::runtime::profile
