// How one record's part of a FrameGroup is stored. Its row has a FrameLink for each slot, and then
// the frames that the record was the first to have. A compressed one has its length before it.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "absl/strings/string_view.h"
#include "server/schema/frame_group.h"

namespace replayring {

// The frame number `index` in the row that is `back` records earlier. None leads across a gap.
struct FrameLink {
  uint8_t back;
  uint8_t index;
};

// As it was written: not compressed, and in one piece.
struct PlainFrame {
  const char* data;
  FrameLink link;
};

void AppendLinks(std::span<const FrameLink> links, std::string& row);
void AppendFrame(const FrameGroup& group, const char* frame, std::string& row);

// These return nothing if the row is too short. A frame comes as it is stored.
std::optional<FrameLink> LinkIn(absl::string_view row, int slot);
std::optional<absl::string_view> FrameIn(const FrameGroup& group, absl::string_view row, int index);

// Returns frame number `index` of a value. If that lies in stripes, they are joined in `scratch`.
const char* CutFrame(const FrameGroup& group, const char* value, int index, char* scratch);
void StackFrames(const FrameGroup& group, std::span<const PlainFrame> frames, char* value);

}  // namespace replayring
