#pragma once

// The compiled forms of a plan's chains. A variant serves one size class: a box of the symbols that its chain mentions.
//
// On a processor each kind of chain also has a general variant, which serves any extents with the same bits, a little
// more slowly. It stands in while the variant for a new class compiles in the background, so no call but the first
// waits for the compiler. A GPU's tiles decide how its sums round, so there a new class is compiled at once.

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <vector>

#include "schedule/chain_scheduler.hpp"

namespace tegula::graph {

struct Variant {
  Ranges ranges;
  std::vector<Call> calls;  // compiled
};

// What a run uses.
struct Selection {
  std::vector<std::shared_ptr<const Variant>> variants;  // by the kind of chain
  Ranges ranges;                                         // within which they would be chosen again
  // If a general variant stands in for another, the `generation` at the time. Once that changes, select again.
  std::optional<int64_t> provisional_since = {};
};

// Safe from many threads.
class Variants {
 public:
  Variants(const Plan& plan, KernelLibrary& kernels, const Options& options);
  Variants(const Variants&) = delete;
  Variants& operator=(const Variants&) = delete;
  ~Variants();

  const std::vector<Chain>& chains() const { return chains_; }
  int64_t generation() const { return generation_; }

  // Compiles what is missing, unless `may_stand_in` and there is a general variant.
  Selection select(const Shape& symbols, bool may_stand_in);
  // Compiles every class that meets these ranges of the model's symbols.
  void prepare(const Ranges& ranges);
  // The kernels that these symbols are given in the end.
  ScheduledChain schedule(size_t kind, const Shape& symbols) const;

 private:
  struct Kind {
    const Chain* chain;
    std::vector<size_t> symbols;  // that decide its class
    std::vector<std::shared_ptr<const Variant>> variants = {};
    std::shared_ptr<const Variant> general = {};
    // Classes that have gone to the background. If one fails there, the next run that needs it compiles it, and so
    // gets the error.
    std::set<Ranges> requested = {}, failed = {};
  };
  struct Request {
    size_t kind;
    Box box;
    Shape point;  // in the box: the extents that a kernel sees if it pins them
    std::vector<Call> calls = {};
    std::optional<Dim> pinned = {};
  };

  Range class_of(int64_t value) const;
  Request request(size_t kind, const Shape& symbols) const;
  std::vector<Request> requests(size_t kind, const Ranges& ranges) const;
  void add_general_requests(std::vector<Request>& requests, const Shape& symbols);
  std::optional<Selection> find(const Shape& symbols, bool may_stand_in, std::vector<Request>& missing);
  void request_in_background(Request request);
  // Adds the variants, but for those whose kernels pin an extent that varies. It gives those requests back.
  std::vector<Request> compile(std::vector<Request> requests, bool is_awaited);
  void compile_at_points(std::vector<Request> requests, bool is_awaited);
  void keep(Request request);

  const Plan& plan_;
  KernelLibrary& kernels_;
  ChainScheduler scheduler_;
  bool tunes_, has_classes_, has_general_;
  std::vector<Chain> chains_;
  std::mutex mutex_;
  std::vector<Kind> kinds_;
  bool has_asked_for_general_ = false;
  std::atomic<bool> uses_background_ = false;
  std::atomic<int64_t> generation_ = 0;
};

}  // namespace tegula::graph
