#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "common/base/errors.h"
#include "common/tensor/tensor.h"

namespace replayring {

inline absl::Status StatusOf(const absl::Status& status) { return status; }
template <typename T>
absl::Status StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

// Ends the test if the call failed.
inline void Ok(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}
template <typename T>
T Ok(absl::StatusOr<T> result) {
  Ok(result.status());
  return *std::move(result);
}

template <typename Result>
testing::AssertionResult Fails(const Result& result, Reason reason, const std::string& words) {
  const absl::Status status = StatusOf(result);
  if (ReasonOf(status) == reason &&
      std::string(status.message()).find(words) != std::string::npos) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "the status is " << status;
}

template <typename T>
std::vector<T> Values(const Tensor& tensor) {
  const Tensor contiguous = tensor.Contiguous();
  return {contiguous.values<T>().begin(), contiguous.values<T>().end()};
}

inline std::vector<std::string> Texts(const Tensor& tensor) {
  std::vector<std::string> texts;
  for (const Bytes& text : tensor.texts()) texts.emplace_back(text.view());
  return texts;
}

// The size of a seeded test: `./run check-long` asks for the long form.
inline int64_t Rounds(int64_t quick, int64_t thorough) {
  return std::getenv("REPLAYRING_LONG_TESTS") != nullptr ? thorough : quick;
}

}  // namespace replayring
