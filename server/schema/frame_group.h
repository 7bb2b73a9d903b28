#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "common/tensor/schema.h"
#include "replayring/v1/table.pb.h"

namespace replayring {

// A key that the options next_of or frame_stack name, and its twin. Their values are cut into
// frames, which a stream's records share. A value that is not stacked is one frame.
struct FrameGroup {
  size_t frame_bytes() const { return stripes * stripe_bytes; }
  // The frames of a record: first those of `field`, then those of `next`.
  int slots() const { return next ? 2 * count : count; }
  // A record repeats frames of at most this many earlier ones.
  int reach() const { return next ? count : count - 1; }
  bool Contains(size_t index) const { return index == field || index == next; }

  size_t field;
  // The field with the value that `field` will have in the next record.
  std::optional<size_t> next;
  int count = 1;
  // Unless it is stacked along its first axis, a value has a stripe of each frame in turn, again
  // and again. With channels last, a stripe is one pixel.
  size_t stripes = 1;
  size_t stripe_bytes = 0;
  v1::Codec codec = v1::CODEC_UNSPECIFIED;
};

// Refuses options that do not fit the schema's fields, of which those from `first_default` on have
// defaults. The groups have no codecs yet.
absl::StatusOr<std::vector<FrameGroup>> FindFrameGroups(const Schema& schema, size_t first_default,
                                                        const v1::TableOptions& options);

// The others are stored like any key.
bool IsWorthSharing(const FrameGroup& group, const Schema& schema);

}  // namespace replayring
