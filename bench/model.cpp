// Times tg::Model on a job, as time_peer.py times the other runtimes:
//
//   bench_model FOLDER THREADS MODE [no-fuse | no-winograd | bf16]
//
// `once`, `latency` and `serve` are as there. The other two modes time one short call, as oneDNN's programs do: a
// `blocking` call allocates its output, and a `queued` one is handed to another thread. oneDNN's does neither.

#include <latch>
#include <optional>
#include <string_view>
#include <tegula/model.hpp>
#include <thread>

#include "job.hpp"

namespace tg = tegula;

namespace bench {
namespace {

double memory_mb(const std::string& label) {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word && word != label + ':';) {
  }
  double kilobytes = 0;
  status >> kilobytes;
  return kilobytes / 1024;
}

tg::Buffer load(const Json& tensor) {
  const Json& type = tensor.at("dtype");
  if (type == "int64") return {values_of<std::int64_t>(tensor), shape_of(tensor)};
  if (type == "uint8") return {values_of<std::uint8_t>(tensor), shape_of(tensor)};
  if (type == "int8") return {values_of<std::int8_t>(tensor), shape_of(tensor)};
  return {values_of(tensor), shape_of(tensor)};
}

class Contestant {
 public:
  Contestant(Json job, const tg::ModelOptions& options) : job_(std::move(job)), calls_(job_.at("calls")) {
    for (const Json& call : calls_) {
      tg::Tensors& inputs = inputs_.emplace_back();
      for (const auto& [name, tensor] : call.at("inputs").items()) {
        inputs.emplace(name, load(tensor));
      }
    }
    opening_ms_ = milliseconds_of([&] { model_.emplace(job_.at("model").get<std::string>(), options); });
  }

  Json once() const {
    Json figures;
    double total_ms = opening_ms_, error = 0;
    std::size_t digest = 0;
    std::vector<double> resident_mb;
    play([&](const Json& call, const tg::Tensors& outputs, double milliseconds) {
      total_ms += milliseconds;
      if (call.at("timed")) {
        figures.emplace("ready_ms", total_ms);
        const std::vector<float> result = result_of(outputs);
        error = std::max(error, checked_error(result, call, tolerance()));
        digest ^= std::hash<std::string_view>()({reinterpret_cast<const char*>(result.data()), result.size() * 4});
      }
      resident_mb.push_back(memory_mb("VmRSS"));
    });
    figures.update({{"total_ms", total_ms},
                    {"error", error},
                    {"digest", digest},
                    {"growth_mb", resident_mb.back() - resident_mb[resident_mb.size() / 10]},
                    {"kernels_compiled", model_->device().statistics().kernels_compiled}});
    return figures;
  }

  double latency() const {
    times_for(warming_ms);
    return percentile(times_for(turn_ms), 50);
  }

  Json serve() const {
    constexpr int callers = 8;
    std::vector<std::vector<double>> each(callers);
    std::latch warm(callers + 1);
    std::vector<std::jthread> threads;
    for (std::vector<double>& times : each) {
      threads.emplace_back([&] {
        checked_error(result_of(model_->run(inputs_[0])), calls_[0], tolerance());
        warm.arrive_and_wait();
        times = times_for(3000);
      });
    }
    warm.arrive_and_wait();
    const double wall_ms = milliseconds_of([&] { threads.clear(); });
    std::vector<double> all;
    for (const std::vector<double>& times : each) all.insert(all.end(), times.begin(), times.end());
    return {{"per_second", all.size() / wall_ms * 1000}, {"p99_ms", percentile(all, 99)}};
  }

  void blocking() const {
    const auto run = [&] { return model_->run(inputs_[0]); };
    measure(job_, tolerance(), run, [] {}, [&] { return result_of(run()); });
  }

  void queued() const {
    const tg::Tensors outputs = model_->make_outputs(inputs_[0]);
    tg::Queue queue(model_->device());
    measure(
        job_, tolerance(), [&] { model_->run(queue, inputs_[0], outputs); }, [&] { queue.wait(); },
        [&] { return result_of(outputs); });
  }

 private:
  double tolerance() const { return job_.at("tolerance"); }

  std::vector<float> result_of(const tg::Tensors& outputs) const {
    const tg::Buffer& result = outputs.at(model_->outputs().front().name);
    if (result.dtype() == tg::u8) return as_floats<std::uint8_t>(result.to_vector<std::uint8_t>());
    return result.to_vector<float>();
  }

  // Makes the job's calls in turn, and tells `see` of each.
  template <class See>
  void play(const See& see) const {
    tg::Tensors outputs;
    for (std::size_t index = 0; index < calls_.size(); ++index) {
      tg::Tensors inputs = inputs_[index];
      for (const auto& [input, output] : calls_[index].at("carried").items()) inputs.emplace(input, outputs.at(output));
      outputs.clear();
      const double milliseconds = milliseconds_of([&] { outputs = model_->run(inputs); });
      see(calls_[index], outputs, milliseconds);
    }
  }

  std::vector<double> times_for(double least_ms) const {
    std::vector<double> times;
    const auto keep = [&](const Json& call, const tg::Tensors& /*outputs*/, double milliseconds) {
      if (call.at("timed")) times.push_back(milliseconds);
    };
    for (double spent_ms = 0; spent_ms < least_ms;) spent_ms += milliseconds_of([&] { play(keep); });
    return times;
  }

  Json job_;
  const Json& calls_;
  std::vector<tg::Tensors> inputs_;  // of each call
  std::optional<tg::Model> model_;
  double opening_ms_ = 0;
};

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  const std::vector<std::string> words(argv, argv + argc);
  const std::string& mode = words.at(3);
  tg::ModelOptions options{.device = "cpu", .threads = std::stoi(words.at(2))};
  options.fuse = words.back() != "no-fuse";
  options.winograd = words.back() != "no-winograd";
  if (words.back() == "bf16") options.dtype = tg::bf16;
  const bench::Contestant contestant(bench::read_job(words.at(1)), options);
  if (mode == "blocking") {
    contestant.blocking();
  } else if (mode == "queued") {
    contestant.queued();
  } else {
    bench::Json figures = contestant.once();
    if (mode == "serve") figures.update(contestant.serve());
    if (mode == "latency") bench::take_turns([&] { return contestant.latency(); });
    figures["peak_rss_mb"] = bench::memory_mb("VmHWM");
    std::cout << figures << '\n';
  }
}
