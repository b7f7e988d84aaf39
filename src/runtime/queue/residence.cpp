#include "runtime/queue/residence.hpp"

#include "runtime/queue/job.hpp"

namespace tegula::runtime {
namespace {

// Kernels may read what they write through another argument, so borrowed buffers that overlap need one mirror.
std::vector<ByteRange> borrowed_ranges(std::span<const Use> uses) {
  std::vector<ByteRange> ranges;
  for (const Use& use : uses)
    if (!use.on_host && !state_of(use.buffer).residence) ranges.push_back(state_of(use.buffer).whole);
  return merged(std::move(ranges));
}

MirrorPointer first_covering(std::span<const MirrorPointer> mirrors, const Backend& backend, ByteRange range) {
  for (const MirrorPointer& mirror : mirrors)
    if (mirror && mirror->backend.get() == &backend && mirror->range.contains(range)) return mirror;
  return nullptr;
}

MirrorPointer existing_mirror(const BufferState& buffer, const Backend& backend, ByteRange range) {
  if (buffer.residence) return first_covering(buffer.residence->mirrors, backend, range);
  MirrorPointer found;
  borrowed_residence().holders.visit(range, [&](ByteRange /*part*/, const Holders& holders) {
    if (!found) found = first_covering(holders.mirrors, backend, range);
  });
  return found;
}

// Null if there is no room.
MirrorPointer make_mirror(const std::shared_ptr<const Backend>& backend, Space space, ByteRange range) {
  const auto offset = static_cast<int64_t>(range.begin % buffer_alignment);
  const std::shared_ptr<std::byte> memory = backend->memory()->allocate(offset + range.size(), space);
  if (!memory) return nullptr;
  return std::make_shared<Mirror>(Mirror{backend, space, range, {memory, memory.get() + offset}});
}

}  // namespace

Residence& borrowed_residence() { return everlasting<Residence>(); }
Residence& residence_of(const BufferState& buffer) {
  return buffer.residence ? *buffer.residence : borrowed_residence();
}

Placement::Placement(const std::shared_ptr<const Backend>& backend, std::span<const Use> uses) : mirrors(uses.size()) {
  if (backend->memory() == nullptr) return;
  const std::vector<ByteRange> borrowed = borrowed_ranges(uses);
  std::map<std::pair<const Residence*, std::uintptr_t>, MirrorPointer> chosen;
  for (size_t index = 0; index < uses.size(); ++index) {
    const BufferState& buffer = state_of(uses[index].buffer);
    if (uses[index].on_host || addresses_of(buffer).size() == 0) continue;
    const auto has_buffer = [&](ByteRange range) { return range.contains(buffer.whole); };
    const ByteRange range = buffer.residence ? buffer.whole : *std::ranges::find_if(borrowed, has_buffer);
    MirrorPointer& mirror = chosen[{buffer.residence.get(), range.begin}];
    if (!mirror) mirror = existing_mirror(buffer, *backend, range);
    if (!mirror) mirror = make_mirror(backend, buffer.space_on(*backend), range);
    if (!mirror) {
      homeless = &buffer;
      homeless_bytes = range.size();
      return;
    }
    mirrors[index] = mirror;
  }
}

void note_use(const Use& use, const MirrorPointer& mirror, const JobPointer& job) {
  const BufferState& buffer = state_of(use.buffer);
  Residence& residence = residence_of(buffer);
  const bool is_lent = mirror && !buffer.residence;
  if (mirror && !is_lent && std::ranges::count(residence.mirrors, mirror) == 0) residence.mirrors.push_back(mirror);
  if (!is_lent && (!use.writes() || (!mirror && residence.holders.is_blank()))) return;

  Holders alone;
  if (mirror) alone = {false, {mirror}, is_lent ? job : nullptr, is_lent ? job : nullptr};
  // Most writes change nothing here, and a strided buffer has many runs.
  bool changes = false;
  residence.holders.visit(addresses_of(buffer),
                          [&](ByteRange /*part*/, const Holders& now) { changes |= now != alone; });
  if (!changes) return;
  for (const ByteRange run : runs_of(buffer)) {
    residence.holders.update(run, [&](Holders& holders) {
      if (use.writes()) holders = alone;
      else holders.user = job;
    });
  }
}

}  // namespace tegula::runtime
