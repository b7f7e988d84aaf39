#pragma once

// A launch's connection to the `tegula` command. That serves one at a time, so while a kernel is stopped no other runs.

#include <optional>
#include <string>

#include "debugger/state.hpp"

namespace tegula::debugger {

struct Message {
  State state;
  std::string command = {};  // from the user, to a launch that is stopped
  std::string output = {};   // the rest is from the launch
  std::string error = {};
  bool is_stopped = false;  // or else it has ended
};

class Channel {
 public:
  explicit Channel(int descriptor) : descriptor_(descriptor) {}
  // Connects to a Listener.
  explicit Channel(const std::string& path);
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  ~Channel();

  // If the other side has gone, the first does nothing and the second gives nothing.
  void send(const Message& message) const;
  std::optional<Message> receive() const;

 private:
  int descriptor_;
};

// A socket in a folder that only this user can enter.
class Listener {
 public:
  Listener();
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  ~Listener();

  std::string path() const { return folder_ + "/socket"; }
  // A Channel's descriptor, or nothing after a short wait.
  std::optional<int> accept() const;

 private:
  std::string folder_;
  int descriptor_;
};

}  // namespace tegula::debugger
