#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "client/cpp/table.h"
#include "client/cpp/table_info.h"

namespace replayring::client {

// Describes a patch of the batch's records in `request`, and returns its bytes.
absl::StatusOr<Rope> EncodeAckPatch(const Batch& batch, const TensorDict& patch,
                                    v1::AcknowledgeRequest& request);

// The messages of an update, for each shard that has a part in it.
class EncodedUpdate {
 public:
  static absl::StatusOr<EncodedUpdate> OfPatch(const std::string& table, const Tensor& handles,
                                               const TensorDict& patch,
                                               const UpdateOptions& options);
  static absl::StatusOr<EncodedUpdate> OfPriorities(const std::string& table,
                                                    const std::string& view, const Tensor& handles,
                                                    const Tensor& priorities);

  size_t size() const;
  // Tensors never change, so only borrowed bytes need a copy.
  void OwnBytes();
  // `away` gets the shards that were asked and did not answer.
  absl::StatusOr<Outcomes> Send(Session& session, Timeout timeout,
                                std::vector<size_t>* away = nullptr) const;

 private:
  struct Share {
    Rope message;
    // The handles that are in it. Empty for all.
    std::vector<int64_t> rows;
  };

  EncodedUpdate(std::string table, size_t handles) : table_(std::move(table)), handles_(handles) {}
  const Share* ShareOf(size_t shard) const;

  std::string table_;
  std::string view_ = kDefaultView;
  size_t handles_;
  std::map<size_t, Share> shares_;
  // Every shard gets the first share, and so learns of the largest priority.
  bool of_priorities_ = false;
};

}  // namespace replayring::client
