#pragma once

// A matrix product that products.py has laid out in a folder, as raw f32 files. Programs take FOLDER M N K THREADS.

#include <cmath>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "timing.hpp"

namespace bench {

struct Problem {
  std::filesystem::path folder;
  std::int64_t m, n, k;
  int threads;

  static Problem parse(int argc, char** argv) {
    if (argc != 6) throw std::invalid_argument("expected FOLDER M N K THREADS");
    return {argv[1], std::stoll(argv[2]), std::stoll(argv[3]), std::stoll(argv[4]), std::stoi(argv[5])};
  }

  std::vector<float> read(const std::string& name) const {
    std::vector<float> values(std::filesystem::file_size(folder / name) / sizeof(float));
    std::ifstream(folder / name, std::ios::binary)
        .read(reinterpret_cast<char*>(values.data()), std::ssize(values) * sizeof(float));
    return values;
  }

  // Checks the result of one call, then times more, and prints both figures as JSON.
  template <class Call, class Finish, class Result>
  void measure(const Call& call, const Finish& finish, const Result& result) const {
    call();
    finish();
    const std::vector<float> actual = result();
    const std::vector<float> expected = read("expected");
    double error = 0;
    double norm = 0;
    for (std::size_t i = 0; i < expected.size(); ++i) {
      error += std::pow(actual.at(i) - expected[i], 2);
      norm += std::pow(expected[i], 2);
    }
    error = std::sqrt(error / norm);
    if (!(error < 1e-4)) throw std::runtime_error("wrong result: the relative L2 error is " + std::to_string(error));
    std::cout << R"({"median_ms": )" << median_ms(call, finish) << R"(, "error": )" << error << "}\n";
  }
};

}  // namespace bench
