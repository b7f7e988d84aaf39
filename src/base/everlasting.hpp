#pragma once

namespace tegula {

// Never destroyed, since a Queue may itself be static.
template <class T>
T& everlasting() {
  static auto* const instance = new T;
  return *instance;
}

}  // namespace tegula
