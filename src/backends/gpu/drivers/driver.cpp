#include "backends/gpu/drivers/driver.hpp"

namespace tegula::gpu {
namespace {

class CallList final : public Recording {
 public:
  CallList(Stream& stream, std::vector<Call> calls) : stream_(stream), calls_(std::move(calls)) {}

  void launch() override { stream_.launch(calls_); }
  void replace(size_t index, Call call) override { calls_[index] = std::move(call); }

 private:
  Stream& stream_;
  std::vector<Call> calls_;
};

}  // namespace

std::unique_ptr<Recording> Stream::record(std::vector<Call> calls) {
  return std::make_unique<CallList>(*this, std::move(calls));
}

}  // namespace tegula::gpu
