#pragma once

// A key's type as text, such as "float32[3]", and its default, such as "float32[3] = [0, 0, 1]".

#include <string>

#include "absl/status/statusor.h"
#include "replayring/v1/table.pb.h"

namespace replayring {

// Such as float32[3, 4], bool for a single element, or int32[*, 4] for a ragged key.
// WriteType is its inverse.
absl::StatusOr<v1::Tensor> ParseType(const std::string& text);
std::string WriteType(const v1::Tensor& type);

// The result has no key. A value of more than `max_bytes` is refused before it is built.
absl::StatusOr<v1::TableOptions::Default> ParseDefault(const std::string& text, size_t max_bytes);
// Text from which ParseDefault makes the same bytes.
std::string WriteDefault(const v1::TableOptions::Default& entry);

}  // namespace replayring
