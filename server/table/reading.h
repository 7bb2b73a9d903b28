#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "server/batch/compressed_leaves.h"
#include "server/table/table.h"

namespace replayring {

struct ReadRequest {
  std::string stream;
  std::optional<int64_t> start;
  std::optional<int64_t> stop;
  std::vector<Key> keys;
  bool priorities = false;
  std::vector<int> accepted_codecs;
  std::string view;
  bool positions_only = false;
  bool accepts_ragged = true;
};

struct ReadResult {
  TensorDict records;
  Range positions;
  uint64_t stream_id = 0;
  std::vector<double> priorities;
  CompressedLeaves compressed;
};

// Pins the records under the lock, and expands and joins them outside it.
Attempt<ReadResult> ReadStream(Table& table, const ReadRequest& request, const Caller& caller);

}  // namespace replayring
