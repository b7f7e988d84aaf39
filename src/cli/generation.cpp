#include "generation.hpp"

#include <algorithm>
#include <numeric>

#include "io.hpp"
#include "tegula/error.hpp"
#include "tensor.hpp"

namespace tegula::cli {
namespace {

constexpr std::string_view past = "past_key_values", present = "present";
constexpr std::string_view step_inputs[] = {"input_ids", "attention_mask", "position_ids", "use_cache_branch"};

[[noreturn]] void refuse(const std::string& why) {
  throw Error(ErrorKind::argument,
              "--generate needs a decoder with a KV cache, as GenAI's builder and Optimum make: " + why);
}

bool has(const std::vector<TensorInfo>& tensors, std::string_view name) {
  return std::ranges::count(tensors, name, &TensorInfo::name) > 0;
}

// A cache is [batch, heads, length, size].
Buffer empty_cache(const TensorInfo& input) {
  const std::vector<Extent>& shape = input.shape;
  if (shape.size() != 4 || shape[1].value < 0 || shape[2].value >= 0 || shape[3].value < 0)
    refuse(fmt::format("'{}' is {}, and not [batch, heads, length, size]", input.name, type_text(input)));
  return {{1, shape[1].value, 0, shape[3].value}, input.dtype};
}

std::int64_t likeliest_next(const Buffer& logits) {
  Shape at = logits.shape(), shape(at.size(), 1);
  for (std::int64_t& extent : at) --extent;
  shape.back() = std::exchange(at.back(), 0) + 1;
  return with_type(logits.dtype(), [&]<class T>(T /*zero*/) -> std::int64_t {
    const std::vector<T> last = logits.slice(at, shape).to_vector<T>();
    return std::ranges::max_element(last, {}, [](T value) { return static_cast<float>(value); }) - last.begin();
  });
}

}  // namespace

Generation::Generation(const Model& model) : model_(model) {
  if (!has(model.inputs(), "input_ids") || !has(model.outputs(), "logits"))
    refuse("it lacks the input 'input_ids' or the output 'logits'");
  for (const TensorInfo& input : model.inputs()) {
    if (std::ranges::count(step_inputs, input.name) > 0) continue;
    if (!input.name.starts_with(past)) refuse(fmt::format("it has the input '{}'", input.name));
    const std::string output = std::string(present) + input.name.substr(past.size());
    if (!has(model.outputs(), output)) refuse(fmt::format("it lacks the output '{}'", output));
    caches_.emplace_back(input.name, output);
    inputs_.emplace(input.name, empty_cache(input));
  }
  if (caches_.empty()) refuse(fmt::format("no input's name starts with '{}'", past));
}

std::int64_t Generation::feed(const std::vector<std::int64_t>& tokens) {
  const auto give = [&](std::string_view name, std::vector<std::int64_t> values) {
    const auto input = std::ranges::find(model_.inputs(), name, &TensorInfo::name);
    if (input == model_.inputs().end()) return;
    const std::int64_t count = std::ssize(values);
    const Buffer given(std::move(values), input->shape.size() == 1 ? Shape{count} : Shape{1, count});
    inputs_.insert_or_assign(input->name, input->dtype == i64 ? given : converted(given, input->dtype, name));
  };
  std::vector<std::int64_t> positions(tokens.size());
  std::iota(positions.begin(), positions.end(), length_);
  give("use_cache_branch", {length_ > 0 ? 1 : 0});
  length_ += std::ssize(tokens);
  give("input_ids", tokens);
  give("position_ids", std::move(positions));
  give("attention_mask", std::vector<std::int64_t>(length_, 1));
  const Tensors outputs = model_.run(inputs_);
  for (const auto& [input, output] : caches_) inputs_.at(input) = outputs.at(output);
  return likeliest_next(outputs.at("logits"));
}

}  // namespace tegula::cli
