#pragma once

// One element of a tensor of numbers, to and from the text that a person types.

#include <string>

#include "absl/status/statusor.h"
#include "common/tensor/dtype.h"

namespace replayring {

// Returns its bytes. Floats are rounded, and any other value that `dtype` cannot hold is an error.
absl::StatusOr<std::string> ParseElement(DType dtype, const std::string& text);
// With as many digits as ParseElement needs to make the same number.
std::string WriteElement(DType dtype, const char* element);

}  // namespace replayring
