#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

#include <memory>

#include "tegula/interop.hpp"
#include "tegula/interrupt.hpp"
#include "tensors.hpp"

namespace tegula::python {

// Releases the GIL while it lives. A long run still takes it now and then for Python's signal handlers, as for Ctrl-C.
class WithoutGil {
 public:
  WithoutGil() : thread_(release()) {}
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil() { take_back(); }

  // Holds it again for the length of the work.
  template <class Work>
  auto with_gil(const Work& work) const {
    take_back();
    const std::unique_ptr<PyThreadState, void (*)(PyThreadState*)> held(thread_, PyEval_ReleaseThread);
    return work();
  }

 private:
  // Every call that may run a kernel passes here, and PyTorch may have been imported since the last.
  static PyThreadState* release() {
    if (imported_torch()) share_openmp_threads();
    return PyEval_SaveThread();
  }

  // As Python exits, it ends a daemon thread here by unwinding its stack, which would abort the process. So the thread
  // sleeps instead, as it does from Python 3.14 on.
  void take_back() const {
    try {
      PyEval_RestoreThread(thread_);
    } catch (...) {
      while (true) pause();
    }
  }

  void run_signal_handlers() const {
    with_gil([] {
      if (PyErr_CheckSignals() != 0) throw nanobind::python_error();
    });
  }

  PyThreadState* thread_;
  InterruptPoll signals_{[this] { run_signal_handlers(); }};
};

template <class Work>
auto without_gil(const Work& work) {
  const WithoutGil released;
  return work();
}

}  // namespace tegula::python
