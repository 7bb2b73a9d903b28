#pragma once

#include <cstdint>
#include <future>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cpp/batch.h"
#include "client/cpp/prefetcher.h"
#include "client/cpp/writer.h"
#include "replayring/v1/table.pb.h"

namespace replayring::client {

class EncodedUpdate;

struct SampleOptions {
  Timeout timeout;
  // Leaves or whole nodes. Empty means all.
  std::vector<Key> keys;
  // If false, the fresh queue and the pacing are left alone.
  bool fresh = true;
  // Replaces the data of padded records.
  std::optional<Scalar> pad_value;
  // Overrides the table's priority_beta.
  std::optional<double> beta;
  // If false, the tensors stay in gRPC's buffers. That saves a copy for a learner that moves them
  // to memory of its own anyway, with bytes().CopyTo.
  bool contiguous = true;
};

struct ReadOptions {
  // Positions, `stop` excluded. The result has the part of this range that is held.
  std::optional<int64_t> start;
  std::optional<int64_t> stop;
  std::vector<Key> keys;
};

struct UpdateOptions {
  // bool, starting with the handles' shape. The patch is taken only where it is true.
  std::optional<Tensor> mask;
  // A record takes the patch, and its entry of `versions`, only if that is at least the one stored
  // under `version_key`, or with `require_newer` above it.
  Key version_key;
  std::optional<Tensor> versions;
  bool require_newer = false;
  Timeout timeout;
};

// Get one from Client. It is thread-safe, and cheap to copy.
class Table {
 public:
  using FutureOutcomes = std::future<absl::StatusOr<Outcomes>>;

  const std::string& name() const { return info_->name(); }
  const v1::TableOptions& options() const { return info_->options(); }
  // As it was when the table was created or found.
  const v1::TableInfo& info() const { return *info_; }

  // Fences the writer that had the stream, and leaves a gap that no slice spans.
  absl::StatusOr<Writer> OpenWriter(const std::string& stream,
                                    const WriterOptions& options = {}) const;
  absl::StatusOr<VectorWriter> OpenVectorWriter(const std::vector<std::string>& streams,
                                                const WriterOptions& options = {}) const;

  // Fresh windows and then fallback slices. It waits until it can serve them all.
  absl::StatusOr<Batch> Sample(int64_t slices, const SampleOptions& options = {}) const;
  std::unique_ptr<Prefetcher> Batches(int64_t slices, size_t prefetch,
                                      const SampleOptions& options = {}) const;
  absl::StatusOr<bool> CanSample(int64_t slices, bool fresh = true) const;
  // Stored records, without marks.
  absl::StatusOr<TensorDict> Read(const std::string& stream, const ReadOptions& options = {}) const;

  // Patches keys of the records that are still held, all at one instant. `handles` is int64
  // [..., 2], as Batch gives it, and each leaf of `patch` starts with those leading dimensions.
  absl::StatusOr<Outcomes> Update(const Tensor& handles, const TensorDict& patch,
                                  const UpdateOptions& options = {}) const;
  absl::StatusOr<Outcomes> UpdatePriorities(const Tensor& handles, const Tensor& priorities,
                                            Timeout timeout = {}) const;
  // These return at once, unless 64 MiB of updates are waiting. A client's updates of all kinds are
  // applied in order. If one fails, the next one or FlushUpdates also returns its error.
  absl::StatusOr<FutureOutcomes> UpdateAsync(const Tensor& handles, const TensorDict& patch,
                                             const UpdateOptions& options = {}) const;
  absl::StatusOr<FutureOutcomes> UpdatePrioritiesAsync(const Tensor& handles,
                                                       const Tensor& priorities,
                                                       Timeout timeout = {}) const;
  absl::Status FlushUpdates(Timeout timeout = {}) const;

  // The sums over the shards. Those that are away are left out, and listed in `missing_shards`.
  absl::StatusOr<v1::TableStats> Stats(std::vector<size_t>* missing_shards = nullptr) const;
  // In order of name.
  absl::StatusOr<std::vector<v1::StreamInfo>> Streams() const;
  // Leaves a gap after the newest stored record of every stream.
  absl::Status EndStreams() const;
  // Streams keep their positions and their writers.
  absl::Status Clear() const;
  absl::Status DropStream(const std::string& stream) const;

 private:
  friend class Client;
  Table(std::shared_ptr<Session> session, v1::TableInfo info);

  Prefetcher::Fetch Sampler(int64_t slices, const SampleOptions& options) const;
  absl::StatusOr<Outcomes> SendUpdate(const absl::StatusOr<EncodedUpdate>& update,
                                      Timeout timeout) const;
  absl::StatusOr<FutureOutcomes> QueueUpdate(absl::StatusOr<EncodedUpdate> update,
                                             Timeout timeout) const;
  absl::Status Command(const char* method, const google::protobuf::MessageLite& request) const;
  template <typename Request>
  Request NewRequest() const;

  std::shared_ptr<Session> session_;
  std::shared_ptr<const v1::TableInfo> info_;
};

// Adds a shard's figures to those of others. Times of waiting overlap, so the longer one stays.
void AddStats(const v1::TableStats& shard, v1::TableStats& sum);

}  // namespace replayring::client
