#pragma once

#include <memory>
#include <string>

namespace tegula::gpu {

// Compiles CUDA source for one card, with the installed NVRTC that suits the card and its driver. It needs no GPU.
class CudaCompiler {
 public:
  // `architecture` is as 90, and `driver_release` is the newest CUDA that the driver runs, as 12080 for 12.8. Throws a
  // device error that says what is missing.
  CudaCompiler(int architecture, int driver_release);

  // All that decides what `compile` makes.
  std::string description() const;
  // Gives a cubin; or, for a card that is newer than NVRTC, PTX for the driver to finish.
  std::string compile(const std::string& source) const;

 private:
  struct Nvrtc;

  std::shared_ptr<const Nvrtc> nvrtc_;
  int target_ = 0;  // the card's architecture, or an older one
  bool gives_ptx_ = false;
};

}  // namespace tegula::gpu
