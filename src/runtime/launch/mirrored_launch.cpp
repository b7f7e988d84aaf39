#include "runtime/launch/mirrored_launch.hpp"

#include <bit>

#include "runtime/launch/program.hpp"

namespace tegula::runtime {

MirroredLaunch::MirroredLaunch(const Backend& backend, Launch launch) : backend_(backend), launch_(std::move(launch)) {
  if (backend.target().kind != DeviceKind::gpu) return;
  const ir::Module& module = launch_.executable->module;
  std::vector<ByteRange> ranges;
  for (const auto& parameter : module.kernel.body->arguments) {
    const auto word = launch_.words.begin() + static_cast<int64_t>(first_word(module, ranges.size()));
    const auto strides = word + 1 + std::ssize(parameter->shape());
    ranges.push_back(!parameter->type.is_view() ? ByteRange()
                                                : addresses_of({nullptr,
                                                                std::bit_cast<std::byte*>(*word),
                                                                parameter->dtype(),
                                                                {word + 1, strides},
                                                                {strides, strides + std::ssize(parameter->shape())}}));
  }
  for (const ByteRange& joined : merged(ranges)) {
    if (joined.size() == 0) continue;
    const auto skipped = static_cast<int64_t>(joined.begin % buffer_alignment);
    std::byte* const first =
        state_of(memory_.emplace_back(allocate_on(backend, {skipped + joined.size()}, u8))).data + skipped;
    all_.push_back({first, std::bit_cast<std::byte*>(joined.begin), joined.size()});
    for (size_t index = 0; index < ranges.size(); ++index) {
      const ByteRange& range = ranges[index];
      if (range.size() == 0 || !joined.contains(range)) continue;
      launch_.words[first_word(module, index)] += std::bit_cast<Word>(first) - static_cast<Word>(joined.begin);
      if (module.parameters[index].access != ir::Access::in)
        written_.push_back(
            {first + (range.begin - joined.begin), std::bit_cast<std::byte*>(range.begin), range.size()});
    }
  }
}

void MirroredLaunch::upload() const {
  if (!all_.empty()) backend_.memory()->upload(all_);
}

void MirroredLaunch::run(int threads) const {
  upload();
  backend_.run({&launch_, 1}, threads);
  if (!written_.empty()) backend_.memory()->download(written_);
}

}  // namespace tegula::runtime
