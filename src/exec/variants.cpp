#include "exec/variants.hpp"

#include <algorithm>
#include <bit>
#include <exception>

#include "base/internals.hpp"
#include "runtime/background.hpp"
#include "runtime/progress.hpp"
#include "runtime/threads/team.hpp"

namespace tegula::graph {
namespace {

// Up to this a class ends at each power of two. Above it one also ends halfway, so that tiles fit long rows closely.
constexpr int64_t finer_classes_from = 64;
// Of one kind of chain. Past it the oldest are forgotten, and making one again compiles nothing.
constexpr size_t most_variants = 1 << 14, most_single_points = 64;

// Runs the jobs on up to `threads` threads, and throws what the first that failed threw.
void in_parallel(const std::vector<std::function<void()>>& jobs, int threads,
                 std::optional<runtime::Progress>& progress) {
  runtime::in_parallel(std::ssize(jobs), threads, [&](int64_t index) {
    jobs[index]();
    if (progress) progress->step();
  });
}

// Those below `count` that the chain mentions.
std::vector<size_t> symbols_of(const Chain& chain, size_t count) {
  std::set<Dim, DimOrder> dims;
  for (Step step : chain.steps) for_each_dim(step, [&](const Dim& dim) { dims.insert(dim); });
  std::set<size_t> found;
  for (const Dim& dim : dims)
    for (const Dim& symbol : dim.symbols()) found.insert(symbol.symbol_index().value());
  return {found.begin(), found.lower_bound(count)};
}

void narrow_to(Ranges& ranges, const Ranges& others) {
  for (size_t index = 0; index < ranges.size(); ++index)
    ranges[index] = {std::max(ranges[index].least, others[index].least),
                     std::min(ranges[index].greatest, others[index].greatest)};
}

bool is_kind(const KernelLibrary& kernels, DeviceKind kind) { return kernels.device().target().kind == kind; }

}  // namespace

// The interpreter compiles nothing, and a simulated device is to show the best time for the very extents. So each of
// their classes is a single point.
Variants::Variants(const Plan& plan, KernelLibrary& kernels, const Options& options)
    : plan_(plan),
      kernels_(kernels),
      scheduler_(plan, kernels, kernels.device(), options.fuse,
                 options.tune ? TuningUse::measures : TuningUse::recalls),
      tunes_(options.tune),
      has_classes_(is_kind(kernels, DeviceKind::cpu) || is_kind(kernels, DeviceKind::gpu)),
      has_general_(is_kind(kernels, DeviceKind::cpu) && !options.tune && options.expects_new_shapes),
      chains_(chains_of(plan)) {
  const size_t classed = has_classes_ ? plan.symbols.size() : plan.symbol_count();
  for (const Chain& chain : chains_)
    if (chain.kind == kinds_.size()) kinds_.push_back({&chain, symbols_of(chain, classed)});
}

Variants::~Variants() {
  if (uses_background_) runtime::background::cancel(this);
}

// 0 and 1 stand alone: steps vanish there, and axes broadcast.
Range Variants::class_of(int64_t value) const {
  if (!has_classes_ || value <= 1) return {value, value};
  const auto end = static_cast<int64_t>(std::bit_ceil<uint64_t>(value));
  if (end <= finer_classes_from) return {end / 2 + 1, end};
  return value <= end / 4 * 3 ? Range{end / 2 + 1, end / 4 * 3} : Range{end / 4 * 3 + 1, end};
}

Variants::Request Variants::request(size_t kind, const Shape& symbols) const {
  Ranges ranges(symbols.size());
  for (const size_t symbol : kinds_[kind].symbols) ranges[symbol] = class_of(symbols[symbol]);
  Shape corner;
  for (const int64_t value : std::span(symbols).first(plan_.symbols.size())) corner.push_back(class_of(value).greatest);
  return {kind, Box(std::move(ranges), plan_.completed(std::move(corner))), symbols};
}

std::vector<Variants::Request> Variants::requests(size_t kind, const Ranges& ranges) const {
  Shape least;
  for (const Range range : ranges) least.push_back(range.least);
  std::vector<Shape> points = {least};
  for (const size_t symbol : kinds_[kind].symbols)
    for (size_t index = 0; symbol < ranges.size() && index < points.size(); ++index) {
      Shape next = points[index];
      next[symbol] = class_of(next[symbol]).greatest + 1;
      if (next[symbol] <= ranges[symbol].greatest) points.push_back(std::move(next));
      if (points.size() > most_variants)
        fail(ErrorKind::argument, "the ranges are too wide: they have more than {} size classes", most_variants);
    }
  std::vector<Request> found;
  for (const Shape& point : points) {
    Request next = request(kind, plan_.completed(point));
    const auto is_broken = [&](const Guard& guard) { return next.box.narrowed(guard.holds) == 0; };
    if (std::ranges::none_of(plan_.guards, is_broken)) found.push_back(std::move(next));
  }
  return found;
}

// Only once. A user's kernel that does not run now is left out, as it has no extents to be traced for.
void Variants::add_general_requests(std::vector<Request>& requests, const Shape& symbols) {
  if (!has_general_ || std::exchange(has_asked_for_general_, true)) return;
  const auto is_unsized = [&](const Step& step) { return step.fused.custom && !is_active(step, symbols); };
  for (size_t kind = 0; kind < kinds_.size(); ++kind)
    if (!kinds_[kind].symbols.empty() && std::ranges::none_of(kinds_[kind].chain->steps, is_unsized))
      requests.push_back({kind, Box::everything(symbols.size()), symbols});
}

void Variants::keep(Request request) {
  const std::lock_guard lock(mutex_);
  Kind& kind = kinds_[request.kind];
  auto variant = std::make_shared<const Variant>(Variant{request.box.ranges(), std::move(request.calls)});
  if (request.box.is_everything()) kind.general = std::move(variant);
  else kind.variants.push_back(std::move(variant));
  if (kind.variants.size() > (has_classes_ ? most_variants : most_single_points))
    kind.variants.erase(kind.variants.begin());
  ++generation_;
}

std::vector<Variants::Request> Variants::compile(std::vector<Request> requests, bool is_awaited) {
  const runtime::Backend& backend = *detail::Internals::backend(kernels_.device());
  const auto run_all = [&](const char* text, const std::vector<std::function<void()>>& jobs, bool is_serial) {
    std::optional<runtime::Progress> progress;
    if (is_awaited) progress.emplace(text, jobs.size());
    in_parallel(jobs, is_awaited && !is_serial ? kernels_.device().threads() : 1, progress);
  };

  std::vector<std::function<void()>> jobs;
  for (Request& each : requests)
    jobs.emplace_back([&] { each.calls = scheduler_.calls(*kinds_[each.kind].chain, each.box); });
  run_all(tunes_ ? "tuning groups of kernels" : "scheduling groups of kernels", jobs, tunes_);

  // Each kernel's first use goes first, so that no thread waits for what another is compiling.
  std::vector<std::function<void()>> rounds[2];
  std::set<const Kernel*> seen;
  std::mutex mutex;
  for (Request& each : requests)
    for (Call& call : each.calls)
      rounds[seen.insert(call.kernel).second ? 0 : 1].emplace_back([&] {
        std::optional<Dim> pinned = specialise(call, kinds_[each.kind].chain->storages, each.point, backend);
        if (!pinned) return static_cast<void>(call.code->compiled(backend));
        const std::lock_guard lock(mutex);
        each.pinned = std::move(pinned);
      });
  for (const auto& round : rounds) run_all("compiling kernels", round, false);

  std::vector<Request> left;
  for (Request& each : requests) {
    if (!each.pinned) keep(std::move(each));
    else if (!each.box.is_everything()) left.push_back(std::move(each));
  }
  return left;
}

// A box shrinks to its point along the symbols of any extent that is pinned.
void Variants::compile_at_points(std::vector<Request> requests, bool is_awaited) {
  while (!(requests = compile(std::move(requests), is_awaited)).empty())
    for (Request& each : requests) {
      Ranges ranges = each.box.ranges();
      for (const Dim& symbol : each.pinned.value().symbols())
        ranges[symbol.symbol_index().value()] = {symbol.evaluate(each.point), symbol.evaluate(each.point)};
      each = {each.kind, Box(std::move(ranges), each.box.sample()), each.point};
    }
}

void Variants::request_in_background(Request request) {
  uses_background_ = true;
  if (!kinds_[request.kind].requested.insert(request.box.ranges()).second) return runtime::background::resume();
  runtime::background::submit(this, [this, request = std::move(request)] {
    bool has_failed = false;
    try {
      compile_at_points({request}, false);
    } catch (const std::exception& /*met again by the next run*/) {
      has_failed = true;
    }
    const std::lock_guard lock(mutex_);
    kinds_[request.kind].requested.erase(request.box.ranges());
    if (has_failed) kinds_[request.kind].failed.insert(request.box.ranges());
    ++generation_;
  });
}

std::optional<Selection> Variants::find(const Shape& symbols, bool may_stand_in, std::vector<Request>& missing) {
  const std::lock_guard lock(mutex_);
  Selection selection{{}, Ranges(symbols.size())};
  for (size_t index = 0; index < kinds_.size(); ++index) {
    const Kind& kind = kinds_[index];
    const auto found =
        std::ranges::find_if(kind.variants, [&](const auto& variant) { return contains(variant->ranges, symbols); });
    if (found != kind.variants.end()) {
      selection.variants.push_back(*found);
      narrow_to(selection.ranges, (*found)->ranges);
      continue;
    }
    Request wanted = request(index, symbols);
    if (!may_stand_in || !kind.general || kind.failed.contains(wanted.box.ranges())) {
      missing.push_back(std::move(wanted));
      continue;
    }
    selection.variants.push_back(kind.general);
    selection.provisional_since = generation_;
    narrow_to(selection.ranges, wanted.box.ranges());
    request_in_background(std::move(wanted));
  }
  if (missing.empty()) return selection;
  add_general_requests(missing, symbols);
  return std::nullopt;
}

Selection Variants::select(const Shape& symbols, bool may_stand_in) {
  while (true) {
    std::vector<Request> missing;
    if (std::optional<Selection> selection = find(symbols, may_stand_in, missing)) return std::move(*selection);
    compile_at_points(std::move(missing), true);
  }
}

void Variants::prepare(const Ranges& ranges) {
  std::vector<Request> wanted;
  for (size_t kind = 0; kind < kinds_.size(); ++kind)
    std::ranges::move(requests(kind, ranges), std::back_inserter(wanted));
  {
    const std::lock_guard lock(mutex_);
    std::erase_if(wanted, [&](const Request& each) {
      return std::ranges::count(kinds_[each.kind].variants, each.box.ranges(), &Variant::ranges) > 0;
    });
    if (!wanted.empty()) add_general_requests(wanted, Shape(wanted.back().point));
  }
  // A kernel that pins an extent is compiled for each of its values.
  for (size_t splits = 0; !wanted.empty();)
    for (const Request& each : compile(std::exchange(wanted, {}), true)) {
      if (++splits > most_variants)
        fail(ErrorKind::argument, "a kernel pins an extent that would have more than {} values", most_variants);
      const auto [lower, upper] = each.box.halves(each.pinned.value());
      for (const Box& half : {lower, upper}) {
        Shape point = each.point;
        for (size_t symbol = 0; symbol < ranges.size(); ++symbol)
          point[symbol] = std::max(point[symbol], half.ranges()[symbol].least);
        const bool is_wanted =
            contains(half.ranges(), point) && contains(ranges, std::span(point).first(ranges.size()));
        if (is_wanted) wanted.push_back({each.kind, half, std::move(point)});
      }
    }
}

ScheduledChain Variants::schedule(size_t kind, const Shape& symbols) const {
  return scheduler_.schedule(*kinds_[kind].chain, request(kind, symbols).box);
}

}  // namespace tegula::graph
