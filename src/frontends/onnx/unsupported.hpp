#pragma once

#include <map>
#include <string>

#include "base/error.hpp"

namespace tegula::onnx {

// What a model needs and Tegula lacks. The import goes on after each, so that one error can list them all.
class UnsupportedFeatures {
 public:
  void add(const std::string& feature, const std::string& place);
  void throw_if_any() const;
  // The features on one line, with no places. Empty if there are none.
  std::string features() const;

  // Runs `work` for one place of the file, and says whether it finished. An unsupported error becomes a gap; any other
  // is passed on with the place in front.
  template <class Work>
  bool attempt(const std::string& place, Work&& work) {
    try {
      work();
      return true;
    } catch (const Error& error) {
      add_or_rethrow(error, place);
      return false;
    }
  }

 private:
  void add_or_rethrow(const Error& error, const std::string& place);

  struct Uses {
    int count = 0;
    std::string first_place;
  };
  std::map<std::string, Uses> uses_;
};

// Runs `work` with the file's name in front of its errors.
template <class Work>
auto naming_file(const std::string& file, Work&& work) {
  try {
    return work();
  } catch (const Error& error) {
    fail(error.kind() == ErrorKind::argument ? ErrorKind::file : error.kind(), "{}: {}", file, error.what());
  }
}

}  // namespace tegula::onnx
