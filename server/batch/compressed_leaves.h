#pragma once

#include <map>

#include "common/tensor/schema.h"
#include "replayring/v1/tensor.pb.h"

namespace replayring {

// Leaves that are sent still compressed, for the client to expand.
using CompressedLeaves = std::map<Key, v1::Layout::Compressed>;
v1::Layout::Compressed DescribeCompressed(const Field& field, v1::Codec codec);
void NoteCompressed(const CompressedLeaves& compressed, v1::Layout& layout);

}  // namespace replayring
