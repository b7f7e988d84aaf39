#include "runtime/queue/migration.hpp"

#include <bit>
#include <limits>

namespace tegula::runtime {
namespace {

// A download into borrowed memory. Whoever queued it, a wait that covers the writer must also cover it.
struct Return {
  JobPointer writer;
  JobPointer download;
};

std::vector<Return>& returns() { return everlasting<std::vector<Return>>(); }

// Takes them in rising order.
void append(std::vector<ByteRange>& ranges, ByteRange range) {
  if (!ranges.empty() && ranges.back().end == range.begin) ranges.back().end = range.end;
  else ranges.push_back(range);
}

// `owner` is null if the memory is borrowed.
JobPointer add_transfer(Job::Kind kind, const Mirror& mirror, std::span<const ByteRange> ranges,
                        const std::shared_ptr<void>& owner, Lane& lane) {
  const bool is_upload = kind == Job::Kind::upload;
  std::vector<DeviceMemory::Run> runs;
  Transfer transfer;
  for (const ByteRange range : ranges) {
    runs.push_back({mirror.address_of(range.begin), std::bit_cast<std::byte*>(range.begin), range.size()});
    transfer.bytes += range.size();
  }
  (is_upload ? transfer.to : transfer.from) = mirror.space;
  transfer.rows = std::ssize(runs);
  transfer.host = runs.front().host;

  const Backend& backend = *mirror.backend;
  const ByteRange all{ranges.front().begin, ranges.back().end};
  const auto job = std::make_shared<Job>();
  job->kind = kind;
  job->backend = mirror.backend;
  job->memory = {owner, mirror.memory};
  job->accesses = {{all, !is_upload, nullptr, !owner, owner}, {all, is_upload, &backend, !owner, owner}};
  job->action = [&backend, is_upload, transfer, runs = std::move(runs)](const Turn& turn, Addresses /*none*/) {
    if (is_upload) backend.memory()->upload(runs);
    else backend.memory()->download(runs);
    return backend.time_transfer(transfer, turn);
  };
  lane.add(job, {fmt::format("{} {} bytes", is_upload ? "upload" : "download", transfer.bytes)});
  (is_upload ? backend.memory()->uploaded : backend.memory()->downloaded).add(transfer);
  return job;
}

// Gathers bytes that the host lacks, so that each mirror makes one download.
class Downloads {
 public:
  void add(ByteRange range, const Holders& holders) {
    const MirrorPointer& mirror = holders.mirrors.front();
    auto source = std::ranges::find(sources_, mirror, &Source::mirror);
    if (source == sources_.end()) source = sources_.insert(source, {mirror, {}, {}});
    append(source->ranges, range);
    if (holders.writer && (source->writers.empty() || source->writers.back() != holders.writer))
      source->writers.push_back(holders.writer);
  }

  void queue(Residence& residence, const std::shared_ptr<void>& owner, Lane& lane) const {
    for (const auto& [mirror, ranges, writers] : sources_) {
      const JobPointer download = add_transfer(Job::Kind::download, *mirror, ranges, owner, lane);
      for (const JobPointer& writer : writers) returns().push_back({writer, download});
      for (const ByteRange range : ranges) {
        residence.holders.update(range, [](Holders& holders) {
          holders.host = true;
          holders.writer = nullptr;
        });
      }
    }
  }

 private:
  struct Source {
    MirrorPointer mirror;
    std::vector<ByteRange> ranges;
    std::vector<JobPointer> writers;
  };

  std::vector<Source> sources_;
};

}  // namespace

void bring(const BufferState& buffer, const MirrorPointer& mirror, Lane& lane) {
  Residence& residence = residence_of(buffer);
  if (!mirror && residence.holders.is_blank()) return;
  // Most reads need nothing, and a strided buffer has many runs.
  bool lacks_any = false;
  residence.holders.visit(addresses_of(buffer),
                          [&](ByteRange /*part*/, const Holders& holders) { lacks_any |= !holders.include(mirror); });
  if (!lacks_any) return;

  Downloads downloads;
  std::vector<ByteRange> lacking;
  for (const ByteRange run : runs_of(buffer)) {
    residence.holders.visit(run, [&](ByteRange part, const Holders& holders) {
      if (holders.include(mirror)) return;
      if (!holders.host) downloads.add(part, holders);
      append(lacking, part);
    });
  }
  downloads.queue(residence, buffer.owner, lane);
  if (!mirror || lacking.empty()) return;
  add_transfer(Job::Kind::upload, *mirror, lacking, buffer.owner, lane);
  for (const ByteRange range : lacking)
    residence.holders.update(range, [&](Holders& holders) { holders.mirrors.push_back(mirror); });
}

JobPointer give_back(const std::function<bool(const Job&)>& is_over, Lock& lock) {
  Residence& residence = borrowed_residence();
  if (residence.holders.is_blank() && returns().empty()) return nullptr;
  Downloads downloads;
  std::vector<ByteRange> unused;
  residence.holders.visit({0, std::numeric_limits<std::uintptr_t>::max()}, [&](ByteRange part, const Holders& holders) {
    const bool comes_back = holders.writer && is_over(*holders.writer);
    if (comes_back) downloads.add(part, holders);
    if ((holders.host || comes_back) && holders.user && is_over(*holders.user)) append(unused, part);
  });
  Lane lane(Lane::Runner::caller);
  downloads.queue(residence, nullptr, lane);
  for (const ByteRange range : unused) residence.holders.update(range, [](Holders& holders) { holders = {}; });
  lane.close(lock);

  std::vector<JobPointer> awaited;
  for (const auto& [writer, download] : returns())
    if (is_over(*writer)) awaited.push_back(download);
  JobPointer failed;
  for (const JobPointer& download : awaited) {
    wait_on_host(*download, lock);
    if (download->error) failed = download;
  }
  std::erase_if(returns(), [&](const Return& one) { return one.download->done && is_over(*one.writer); });
  return failed;
}

}  // namespace tegula::runtime
