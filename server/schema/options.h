#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "replayring/v1/table.pb.h"

namespace replayring {

// Fills in the defaults, or refuses values that are impossible or contradict each other. The other
// functions take its result.
absl::StatusOr<v1::TableOptions> NormalizeOptions(v1::TableOptions options);

const char* CodecName(v1::Codec codec);
std::string DescribeValue(const v1::TableOptions& options,
                          const google::protobuf::FieldDescriptor& field);
// Such as "slice_len is 4, not 8". Empty if there is none.
std::string DescribeDifferences(const v1::TableOptions& actual, const v1::TableOptions& wanted);

uint64_t Fingerprint(const v1::TableOptions& options);

// Leaving max_bytes aside.
int64_t RecordsWhenFull(const v1::TableOptions& options, size_t streams);
// The bytes of the records in a full table, or 1 PiB if they are more.
int64_t BytesWhenFull(const v1::TableOptions& options, size_t streams, size_t record_bytes);

// The records of a slice, which is 1 in a table of transitions.
inline int64_t SliceLength(const v1::TableOptions& options) {
  return options.has_slice_len() ? options.slice_len() : 1;
}

}  // namespace replayring
