#pragma once

// Options as messages and the command line show them.

#include <string>

#include "replayring/v1/table.pb.h"

namespace replayring {

const char* CodecName(v1::Codec codec);
// Two values are the same if their texts are.
std::string DescribeValue(const v1::TableOptions& options,
                          const google::protobuf::FieldDescriptor& field);
// Such as "slice_len is 4, not 8". Empty if there is none.
std::string DescribeDifferences(const v1::TableOptions& actual, const v1::TableOptions& wanted);

}  // namespace replayring
