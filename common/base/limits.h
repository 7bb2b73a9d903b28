#pragma once

#include <cstddef>
#include <cstdint>

#include "common/base/errors.h"

namespace replayring {

inline constexpr size_t kMaxRecordBytes = size_t{256} << 20;
inline constexpr size_t kMaxBatchBytes = size_t{1} << 30;
// Everything in a message but its tensors' bytes.
inline constexpr size_t kMaxHeaderBytes = size_t{64} << 20;
inline constexpr size_t kMaxMessageBytes = kMaxBatchBytes + kMaxHeaderBytes;

inline constexpr size_t kMaxLeaves = 4096;
inline constexpr size_t kMaxNesting = 32;
inline constexpr size_t kMaxRank = 16;
inline constexpr size_t kMaxNameBytes = 256;

inline constexpr int64_t kMaxSlices = 1'000'000;
// In one write, batch or update. Bytes alone would not bound empty records.
inline constexpr int64_t kMaxRecordsPerCall = int64_t{1} << 24;
inline constexpr size_t kMaxStreams = 100'000;
inline constexpr size_t kMaxTables = 1024;
// In a table, with its default one.
inline constexpr size_t kMaxViews = 64;
inline constexpr int64_t kMaxStackedFrames = 64;
inline constexpr int64_t kMaxReturnSteps = 4096;
inline constexpr size_t kMaxDefaultsBytes = size_t{1} << 20;
// In a view, and so in a receipt. It also remembers this many runs of acknowledged ones.
inline constexpr size_t kMaxLeases = 65'536;
inline constexpr size_t kMaxParameterSets = 1024;
inline constexpr size_t kMaxShards = 1024;
// The bits of a stream's id from this one up are its shard.
inline constexpr int kShardShift = 48;

// Of a priority to the power of alpha. It leaves room to add up more than any table holds.
inline constexpr double kMaxWeight = 1e290;
inline bool IsValidWeight(double weight) { return weight >= 0 && weight <= kMaxWeight; }

// What a writer to a paced table may hold that the daemon has not accepted.
inline constexpr int64_t kMaxPacedRecords = 1024;

inline absl::Status CheckSlices(int64_t slices) {
  if (slices >= 1 && slices <= kMaxSlices) return absl::OkStatus();
  return Error(slices < 1 ? Reason::kBadRequest : Reason::kTooLarge,
               "the number of slices must be from 1 to ", kMaxSlices, ", but is ", slices);
}

// `what` is such as "the reply".
inline absl::Status CheckBatchBytes(const char* what, size_t bytes) {
  if (bytes <= kMaxBatchBytes) return absl::OkStatus();
  return Error(Reason::kTooLarge, what, " would have ", bytes, " bytes; the limit is ",
               kMaxBatchBytes);
}

}  // namespace replayring
