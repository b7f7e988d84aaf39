#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "plan/constant_pool.hpp"
#include "plan/plan.hpp"

namespace tegula::graph {

// Reads every cache line of a buffer of the host's.
void touch(const Buffer& bytes);

// Memory on the device in which evaluated steps can be tried. It has private room for all that they use but their
// weights. Floats are random, and integers 0, as indices may be.
class Sandbox {
 public:
  Sandbox(std::span<const Step> steps, const runtime::Backend& backend);

  // Where the storage starts.
  std::byte* operator()(const Storage& storage) const { return starts_.at(&storage); }
  // Brings the activations into the host's caches.
  void warm() const;
  void clear_results() const;
  // The bytes that the last step writes.
  std::string results() const;

 private:
  void add_activation(const Storage& storage, int64_t margin, int64_t end);

  const runtime::Backend& backend_;
  std::map<const Storage*, std::byte*> starts_;
  std::map<const Storage*, Buffer> activations_;
  std::vector<std::shared_ptr<std::byte>> sent_;
  std::vector<Buffer> results_;
};

}  // namespace tegula::graph
