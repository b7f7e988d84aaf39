// Answers each line of token ids with up to 200 more: chat MODEL.onnx END_TOKEN. The logits must be f32.

#include <algorithm>
#include <iostream>
#include <iterator>
#include <sstream>
#include <tegula/tegula.hpp>

namespace tg = tegula;

int main(int argc, char** argv) try {
  if (argc != 3) throw std::invalid_argument("usage: chat MODEL.onnx END_TOKEN");
  const tg::Model model(argv[1]);
  const std::int64_t end = std::stoll(argv[2]);
  tg::Tensors inputs;
  for (const tg::TensorInfo& each : model.inputs())
    if (each.name.starts_with("past_key_values"))
      inputs.emplace(each.name, tg::Buffer({1, each.shape[1].value, 0, each.shape[3].value}, each.dtype));
  std::vector<std::int64_t> unread, mask;  // the tokens that are not in the cache yet, and a 1 for each that is
  for (std::string line; std::getline(std::cin, line); std::cout << '\n') {
    std::istringstream ids(line);
    unread.insert(unread.end(), std::istream_iterator<std::int64_t>(ids), {});
    for (std::int64_t count = 0; count < 200 && !unread.empty() && (count == 0 || unread[0] != end); ++count) {
      mask.resize(mask.size() + unread.size(), 1);
      inputs.insert_or_assign("input_ids", tg::Buffer(unread, {1, std::ssize(unread)}));
      inputs.insert_or_assign("attention_mask", tg::Buffer(mask, {1, std::ssize(mask)}));
      const tg::Tensors outputs = model.run(inputs);
      for (const auto& [name, cache] : outputs)
        if (name.starts_with("present")) inputs.at("past_key_values" + name.substr(name.find('.'))) = cache;
      const std::vector<float> logits = outputs.at("logits").to_vector<float>();
      const auto last = logits.end() - outputs.at("logits").shape().back();
      unread = {std::max_element(last, logits.end()) - last};
      std::cout << unread[0] << ' ';
    }
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
