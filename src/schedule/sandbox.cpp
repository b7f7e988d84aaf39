#include "schedule/sandbox.hpp"

#include <algorithm>
#include <random>

#include "runtime/memory/device_memory.hpp"

namespace tegula::graph {
namespace {

constexpr int64_t cache_line = 64;

}  // namespace

void touch(const Buffer& bytes) {
  const volatile std::byte* const data = runtime::state_of(bytes).data;
  for (int64_t index = 0; index < bytes.size() * bytes_of(bytes.dtype()); index += cache_line)
    static_cast<void>(data[index]);
}

Sandbox::Sandbox(std::span<const Step> steps, const runtime::Backend& backend) : backend_(backend) {
  // The greatest extents of a box may not suit each other, and an offset can then be negative.
  std::map<const Storage*, std::pair<int64_t, int64_t>> spans;
  for (const Step& step : steps)
    for (const auto& [storage, layout] : step.arguments) {
      auto& [low, end] = spans[storage.get()];
      low = std::min(low, layout.span().first.evaluate({}));
      end = std::max(end, layout.span().second.evaluate({}));
    }
  ConstantPool pool;
  for (const auto& [storage, span] : spans) {
    if (!storage->data) add_activation(*storage, round_up(-span.first, cache_line), span.second);
    else if (backend.memory() == nullptr) starts_[storage] = runtime::state_of(*storage->data).data;
    else starts_[storage] = sent_.emplace_back(pool.sent(*storage->data, backend)).get();
  }
  for (size_t index = 0; index < steps.back().arguments.size(); ++index)
    if (steps.back().writes(index)) results_.push_back(activations_.at(steps.back().arguments[index].storage.get()));
}

void Sandbox::add_activation(const Storage& storage, int64_t margin, int64_t end) {
  const DType type = storage.dtype;
  const Buffer host({margin + end}, type);
  std::minstd_rand random(activations_.size() + 1);
  for (int64_t index = 0; index < host.size() && is_float(type); ++index)
    write_word(runtime::state_of(host).data + index * bytes_of(type), type,
               float_word(std::uniform_real_distribution(0.0, 1.0)(random), type));
  const Buffer& own = activations_.emplace(&storage, sent_to(backend_, host)).first->second;
  starts_[&storage] = runtime::state_of(own).data + margin * bytes_of(type);
}

void Sandbox::warm() const {
  for (const auto& [storage, buffer] : activations_) touch(buffer);
}

void Sandbox::clear_results() const {
  for (const Buffer& result : results_) fill_on(backend_, runtime::state_of(result), 0);
}

std::string Sandbox::results() const {
  std::string bytes;
  for (const Buffer& result : results_) {
    const Buffer own = runtime::fetched(backend_, result);
    bytes.append(reinterpret_cast<const char*>(runtime::state_of(own).data), own.size() * size_of(own.dtype()));
  }
  return bytes;
}

}  // namespace tegula::graph
