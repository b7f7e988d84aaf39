#pragma once

// A GPU's memory and streams. Both are slow to get from a driver, so what is freed is kept for the next use.

#include <map>
#include <mutex>

#include "backends/gpu/drivers/driver.hpp"
#include "backends/gpu/drivers/replays.hpp"

namespace tegula::gpu {

// What it lends keeps it alive.
class Pool : public std::enable_shared_from_this<Pool> {
 public:
  // A stream, with the memory that its kernels use.
  struct Lane {
    std::unique_ptr<Stream> stream;
    std::shared_ptr<std::byte> report = {}, workspace = {};
    int64_t workspace_bytes = 0;
    Replays replays = {};
    bool is_visitor = false;

    // After this, the memory that its work uses may go to other work.
    void finish() const {
      if (!is_visitor) stream->finish();
    }
  };

  explicit Pool(std::unique_ptr<Driver> driver) : driver_(std::move(driver)) {}
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool();

  const Driver& driver() const { return *driver_; }
  // Not initialised. Null if there is no room. During a capture, it lasts at least as long as the graph.
  std::shared_ptr<std::byte> allocate(int64_t bytes);
  int64_t free_bytes() const;
  // The caller finishes the lane's work before it lets go. Within an OnStream, it is the visitor.
  std::shared_ptr<Lane> lease();
  // Never the visitor.
  std::shared_ptr<Lane> lease_own();
  // Null unless this thread is within an OnStream whose stream is capturing.
  Capture* capture() const;

 private:
  void release_spares();
  std::shared_ptr<Lane> visit(void* stream);
  std::shared_ptr<std::byte> take(int64_t bytes, bool may_be_spare);

  std::unique_ptr<Driver> driver_;
  mutable std::mutex mutex_;
  std::multimap<int64_t, std::byte*> spares_;  // by size
  int64_t used_bytes_ = 0, spare_bytes_ = 0;
  std::vector<std::unique_ptr<Lane>> lanes_;
  // One lane visits all the callers' streams. The host does not wait for it, so all later work follows it on the GPU,
  // which lets arenas and freed memory be used again at once.
  std::unique_ptr<Lane> visitor_;
  std::mutex visitor_mutex_;
};

}  // namespace tegula::gpu
