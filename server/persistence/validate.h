#pragma once

// A checksum shows that a frame is as it was written, but not that a sound daemon wrote it. These
// say whether a header has all that the code which restores it relies on.

#include "replayring/disk/format.pb.h"

namespace replayring {

bool IsPlausible(const disk::Checkpoint& checkpoint);
bool IsPlausible(const disk::Event& event);
bool IsPlausible(const disk::Image& image);
bool IsPlausible(const disk::Parameters& parameters);
bool IsPlausibleWeight(double weight);

}  // namespace replayring
