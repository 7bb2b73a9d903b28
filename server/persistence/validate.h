#pragma once

// A checksum shows that a frame is as it was written, but not that a sound daemon wrote it. These
// say whether a header has all that the code which restores it relies on.

#include "replayring/disk/format.pb.h"

namespace replayring {

bool IsValid(const disk::Checkpoint& checkpoint);
bool IsValid(const disk::Checkpoint::Table& table);
bool IsValid(const disk::Event& event);
bool IsValid(const disk::Image& image);
bool IsValid(const disk::Parameters& parameters);

}  // namespace replayring
