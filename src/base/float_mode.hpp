#pragma once

#include <cfenv>

namespace tegula {

// While one lives, its thread rounds to nearest and keeps subnormal numbers. A program may have changed either, as
// torch.set_flush_denormal does, but only on some threads: a result would then depend on which of them took its task,
// and a cached kernel's constants on who compiled it.
class DefaultFloatMode {
 public:
  DefaultFloatMode() {
    fegetmode(&before_);
    fesetmode(FE_DFL_MODE);  // NOLINT(performance-no-int-to-ptr)
  }
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;
  ~DefaultFloatMode() { fesetmode(&before_); }

 private:
  femode_t before_{};
};

}  // namespace tegula
