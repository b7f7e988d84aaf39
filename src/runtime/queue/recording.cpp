// tg::TaskGraph. The schedule forgets work once it is done, so the edges are worked out again here, and do not depend
// on how far the devices had come at each submit.

#include "runtime/queue/recording.hpp"

#include <filesystem>
#include <map>
#include <set>

#include "tegula/task_graph.hpp"

namespace tegula {
namespace runtime {
namespace {

// In a label, Graphviz gives a meaning to quotes, backslashes and HTML's entities.
std::string escaped(std::string_view text) {
  std::string result;
  for (const char letter : text) {
    if (letter == '"' || letter == '\\') result += {'\\', letter};
    else if (letter == '&') result += "&amp;";
    else if (letter == '\n') result += "\\n";
    else result += static_cast<unsigned char>(letter) < ' ' ? ' ' : letter;
  }
  return result;
}

}  // namespace

class Recording {
 public:
  void add(const Job& job, const Origin& origin) {
    const size_t node = node_of_job_.size();
    node_of_job_[job.number] = node;
    statements_ += fmt::format("  n{} [label=\"{}\", shape={}];\n", node, escaped(label_of(job, origin)),
                               job.kind == Job::Kind::work ? "box" : "ellipse");
    std::set<size_t> earlier;
    if (job.awaited && node_of_job_.contains(job.awaited->number)) earlier.insert(node_of_job_.at(job.awaited->number));
    if (const auto wait = last_waits_.extract(job.lane)) earlier.insert(wait.mapped());
    if (job.kind == Job::Kind::wait) last_waits_[job.lane] = node;
    // As Job::conflicts_with has it.
    for (const Access& access : job.accesses) {
      Histories& histories = histories_[access.owner];
      follow(histories.by_place[access.place], access, node, earlier);
      if (!job.is_transfer()) follow(histories.anywhere, access, node, earlier);
    }
    earlier.erase(node);
    for (const size_t from : earlier) statements_ += fmt::format("  n{} -> n{};\n", from, node);
  }

  std::string dot() const { return "digraph tasks {\n" + statements_ + "}\n"; }

 private:
  struct History {
    std::optional<size_t> writer;
    std::vector<size_t> readers;  // since then

    bool operator==(const History&) const = default;
  };

  struct Histories {
    RangeMap<History> anywhere;
    std::map<const Backend*, RangeMap<History>> by_place;
  };

  static void follow(RangeMap<History>& histories, const Access& access, size_t node, std::set<size_t>& earlier) {
    histories.update(access.addresses, [&](History& history) {
      if (history.writer) earlier.insert(*history.writer);
      if (!access.writes) return history.readers.push_back(node);
      earlier.insert(history.readers.begin(), history.readers.end());
      history = {node, {}};
    });
  }

  std::string label_of(const Job& job, const Origin& origin) {
    std::string label = fmt::format("{}\n{}", origin.name, job.backend->name());
    if (!job.is_transfer())
      label += fmt::format(", queue {}", queues_.try_emplace(job.lane, queues_.size() + 1).first->second);
    if (!origin.where.file.empty())
      label += fmt::format("\n{}:{}", std::filesystem::path(origin.where.file).filename().string(), origin.where.line);
    return label;
  }

  std::string statements_;
  std::map<uint64_t, size_t> node_of_job_;
  std::map<uint64_t, size_t> queues_;      // by lane, counted from 1
  std::map<uint64_t, size_t> last_waits_;  // by lane, until it has more work
  // By allocation, since addresses are handed out again. All borrowed memory has the empty key.
  std::map<std::weak_ptr<void>, Histories, std::owner_less<>> histories_;
};

void record(const Job& job, const Origin& origin) {
  for (Recording* recording : everlasting<std::vector<Recording*>>()) recording->add(job, origin);
}

}  // namespace runtime

TaskGraph::TaskGraph() {
  using runtime::Recording;
  recording_.reset(new Recording, [](Recording* recording) {
    const std::unique_ptr<Recording> ended(recording);
    const runtime::Lock lock = runtime::schedule_lock();
    std::erase(everlasting<std::vector<Recording*>>(), recording);
  });
  const runtime::Lock lock = runtime::schedule_lock();
  everlasting<std::vector<Recording*>>().push_back(recording_.get());
}

std::string TaskGraph::dot() const {
  const runtime::Lock lock = runtime::schedule_lock();
  return recording_->dot();
}

}  // namespace tegula
