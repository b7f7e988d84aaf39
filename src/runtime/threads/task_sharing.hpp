#pragma once

// How threads share out the tasks of one phase after another, by work stealing.
//
// Each thread has its own run of a phase's tasks, so that it meets the data that it made in the phase before. Once that
// is done it takes from the others' runs, until the phase is over. A phase is over when its tasks are, whoever ran
// them. So no thread waits for another to arrive, and any number of them, at any times, complete the work.
//
// Tasks are numbered on from phase to phase, and so the counters only ever rise. A thread that lags finds nothing left
// to take in the phases that are over, and soon catches up.
//
// The JIT runs this algorithm, and `tegula compile` writes it into a library. So it is written against a `Code`, which
// either does each step or emits it:
//
//   Number                              an int64_t, or a register that holds one
//   number, variable, when, loop_while  constants and control flow
//   peek, acquire                       read the counter of this index: relaxed, or with all that was done before it
//   replace                             compare and exchange, relaxed
//   add                                 acquires and releases, and gives the value before

#include <algorithm>
#include <cstdint>

namespace tegula::runtime::sharing {

inline int64_t least(int64_t a, int64_t b) { return std::min(a, b); }
inline int64_t greatest(int64_t a, int64_t b) { return std::max(a, b); }
inline bool equal(int64_t a, int64_t b) { return a == b; }

// Finished tasks are first counted for so many threads' runs together. The one counter that all threads watch then
// changes only a few times in a phase.
inline constexpr int64_t runs_in_group = 8;
// A thread takes its run in about so many chunks. Each costs an atomic, and the last may keep the others waiting.
inline constexpr int64_t chunks_in_run = 32;
// A wait is mostly shorter than a system call. Yielding after so many looks lets more threads than cores make progress.
inline constexpr int64_t spins_before_yielding = 2000;

// They start as zeros, and each needs a cache line of its own.
constexpr int64_t counters_for(int64_t threads) { return 1 + threads + (threads + runs_in_group - 1) / runs_in_group; }

// One thread's part in one phase. `before` counts the tasks of all the phases before it.
template <class Code, class Number = typename Code::Number>
class Phase {
 public:
  Phase(const Code& code, Number threads, Number before, Number tasks)
      : code_(code),
        threads_(threads),
        before_(before),
        tasks_(tasks),
        each_(tasks / threads),
        spare_(tasks % threads) {}

  // Returns when the phase is over. `run` gets a range of its tasks, and `leave` is called before any that were run are
  // counted. `idle` gets the number of looks so far, whenever there is nothing left to take.
  //
  // A thread looks at one other run at a time, and only while the phase lasts. So the last to finish looks at none.
  void share(Number place, const auto& run, const auto& leave, auto idle) const {
    while_it_lasts([&](Number look) {
      code_.when(look < threads_, [&] { take_from((place + look) % threads_, run, leave); }, [&] { idle(look); });
    });
  }

  // For a phase that one thread has to itself: that thread says when it has run the tasks, and the others wait.
  void count_all() const { code_.add(done(), tasks_); }
  void await(auto idle) const {
    while_it_lasts([&](Number look) { idle(look); });
  }

 private:
  Number done() const { return code_.number(0); }
  Number taken_from(Number owner) const { return owner + 1; }
  Number done_in_group_of(Number owner) const { return threads_ + owner / runs_in_group + 1; }
  Number start_of(Number owner) const { return before_ + each_ * owner + least(spare_, owner); }

  void while_it_lasts(const auto& body) const {
    auto looks = code_.variable(code_.number(0));
    code_.loop_while([&] { return code_.acquire(done()) < before_ + tasks_; },
                     [&] {
                       body(looks.get());
                       looks.set(looks.get() + 1);
                     });
  }

  void take_from(Number owner, const auto& run, const auto& leave) const {
    const Number start = start_of(owner), end = start_of(owner + 1), chunk = greatest(each_ / chunks_in_run, 1);
    auto finished = code_.variable(code_.number(0)), seen = code_.variable(code_.number(0));
    const auto has_more = [&] {
      seen.set(code_.peek(taken_from(owner)));
      return greatest(seen.get(), start) < end;
    };
    code_.loop_while(has_more, [&] {
      const Number first = greatest(seen.get(), start), last = least(first + chunk, end);
      code_.when(code_.replace(taken_from(owner), seen.get(), last), [&] {
        run(first - before_, last - before_);
        finished.set(finished.get() + (last - first));
      });
    });
    code_.when(finished.get() > 0, [&] {
      leave();
      code_.when(
          threads_ > runs_in_group, [&] { count_in_group(owner, finished.get()); },
          [&] { code_.add(done(), finished.get()); });
    });
  }

  // Whoever completes the group sets its counter back to 0, before the next phase can start.
  void count_in_group(Number owner, Number finished) const {
    const Number first = owner / runs_in_group * runs_in_group, counter = done_in_group_of(owner);
    const Number all = start_of(least(first + runs_in_group, threads_)) - start_of(first);
    code_.when(equal(code_.add(counter, finished) + finished, all), [&] {
      code_.add(counter, code_.number(0) - all);
      code_.add(done(), all);
    });
  }

  const Code& code_;
  Number threads_, before_, tasks_;
  Number each_, spare_;  // the first `spare_` runs have one more task than `each_`
};

}  // namespace tegula::runtime::sharing
