#pragma once

// Work that job.py has laid out in a folder: job.json, and a raw file for each tensor that it names.

#include <cmath>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <nlohmann/json.hpp>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "timing.hpp"

namespace bench {

using Json = nlohmann::json;
using Extents = std::vector<std::int64_t>;

inline Json read_job(const std::filesystem::path& folder) { return Json::parse(std::ifstream(folder / "job.json")); }

template <class T = float>
std::vector<T> values_of(const Json& tensor) {
  const std::string file = tensor.at("file");
  std::vector<T> values(std::filesystem::file_size(file) / sizeof(T));
  std::ifstream(file, std::ios::binary).read(reinterpret_cast<char*>(values.data()), std::ssize(values) * sizeof(T));
  return values;
}

template <class T>
std::vector<float> as_floats(std::span<const T> values) {
  return {values.begin(), values.end()};
}

inline Extents shape_of(const Json& tensor) { return tensor.at("shape"); }

// The relative L2 error. A wrong result ends the benchmark.
inline double checked_error(std::span<const float> actual, const Json& call, double tolerance) {
  const std::vector<float> expected = values_of(call.at("expected"));
  if (actual.size() != expected.size()) throw std::runtime_error("wrong result: it has another size");
  double error = 0;
  double norm = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    error += std::pow(actual[i] - expected[i], 2);
    norm += std::pow(expected[i], 2);
  }
  error = std::sqrt(error / norm);
  if (!(error < tolerance)) throw std::runtime_error("wrong result: the relative L2 error is " + std::to_string(error));
  return error;
}

// Checks the result of one run of the job's call, then takes turns at timing more.
template <class Run, class Finish, class Result>
void measure(const Json& job, double tolerance, const Run& run, const Finish& finish, const Result& result) {
  run();
  finish();
  const double error = checked_error(result(), job.at("calls").at(0), tolerance);
  take_turns([&] { return median_ms(run, finish); });
  std::cout << Json{{"error", error}} << '\n';
}

}  // namespace bench
