#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>

#include "absl/container/btree_set.h"
#include "absl/container/flat_hash_map.h"
#include "replayring/disk/format.pb.h"
#include "server/records/stream.h"

namespace replayring {

// The last writers of streams that were dropped, so that those whom they had fenced stay fenced.
// Past kMaxStreams names, the oldest writers are forgotten.
class FormerOwners {
 public:
  void Remember(const std::string& stream, const Owner& owner);
  void Forget(const std::string& stream);
  // Null if there is none.
  const Owner* Find(const std::string& stream) const;

  size_t bytes() const { return bytes_; }

  void Save(disk::Checkpoint::Table& table) const;
  void Restore(const disk::Checkpoint::Table& table);

 private:
  absl::flat_hash_map<std::string, Owner> owners_;
  absl::btree_set<std::pair<uint64_t, std::string>> by_epoch_;
  size_t bytes_ = 0;
};

}  // namespace replayring
