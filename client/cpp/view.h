#pragma once

#include <atomic>
#include <cstdint>
#include <future>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cpp/batch.h"
#include "client/cpp/epoch_reader.h"
#include "client/cpp/prefetcher.h"
#include "replayring/v1/table.pb.h"

namespace replayring::client {

class EncodedUpdate;
class Session;

// Turns each transition into one of up to `n` steps, which stop at a boundary, a gap or the
// stream's end. The reward is their discounted sum, and the next values and end flags are the last
// step's. The batch gains "gamma" (float32, gamma to the power of the steps) and
// "steps_to_next_obs" (int64).
struct NStep {
  int64_t n = 1;
  double gamma = 0.99;
  Key reward_key = {"next", "reward"};
};

struct SampleOptions {
  Timeout timeout;
  // Leaves or whole nodes. Empty means all.
  std::vector<Key> keys;
  // If false, the fresh queue and the pacing are left alone.
  bool fresh = true;
  // Replaces the data of padded records.
  std::optional<Scalar> pad_value;
  // Overrides the view's priority_beta.
  std::optional<double> beta;
  // If false, the tensors stay in gRPC's buffers. That saves a copy for a learner that moves them
  // to memory of its own anyway, with bytes().CopyTo.
  bool contiguous = true;
  // With FALLBACK_NONE: waits only for this many slices, and returns up to those asked for.
  std::optional<int64_t> at_least;
  // For a view of transitions.
  std::optional<NStep> n_step;
  // For a view with a version_key. Units with a record below it are dropped as stale.
  std::optional<double> min_version;
};

struct AlterOptions {
  // Allows a change that evicts records. It needs the role admin.
  bool evict = false;
  Timeout timeout;
};

// The part of an episode that a table holds.
struct Episode {
  std::string stream;
  int64_t start;
  int64_t length;
  // By an end flag or a change of trajectory id.
  bool finished;
  // Its first records may have been evicted.
  bool partial;
  // The sum of the key that was asked for.
  std::optional<double> total;
};

// A named way of sampling a table's records. Get one from Table, which is itself the view
// "default". It is cheap to copy, and its const methods are thread-safe.
class View {
 public:
  using FutureOutcomes = std::future<absl::StatusOr<Outcomes>>;

  const std::string& table_name() const { return info_->name(); }
  const std::string& view_name() const { return view_; }
  // As they were when this object was made, or last altered or refreshed. Its calls follow the
  // present ones.
  const v1::TableOptions& options() const;

  // Gives the fields that are named in `changed` their values in `options`. One that is not set
  // there goes back to its default. Over shards, a call that failed is finished by repeating it.
  absl::Status Alter(const v1::TableOptions& options, const std::vector<std::string>& changed,
                     const AlterOptions& how = {});
  // Learns of what others have altered.
  absl::Status Refresh();

  // Fresh windows and then fallback slices. It waits until it can serve them all.
  absl::StatusOr<Batch> Sample(int64_t slices, const SampleOptions& options = {}) const;
  std::unique_ptr<Prefetcher> Batches(int64_t slices, size_t prefetch,
                                      const SampleOptions& options = {}) const;
  absl::StatusOr<bool> CanSample(int64_t slices, bool fresh = true) const;
  // With FALLBACK_EPOCH: batches to the end of the current epoch, or of the next if that is over.
  // Learners that give the same `number`, counted from 1, share that epoch even if one comes late.
  absl::StatusOr<EpochReader> Epoch(int64_t slices, std::optional<uint64_t> number = {},
                                    const SampleOptions& options = {}) const;
  // In order of stream name and position, unfinished ones too. `total` is a key to sum over each.
  absl::StatusOr<std::vector<Episode>> ListEpisodes(const Key& total = {}) const;

  // With a lease: finishes the units of a receipt, durably, and may be repeated. It is false if a
  // lease has run out, was released, or is from before a crash of the daemon: those units are
  // served again.
  absl::StatusOr<bool> Ack(const std::string& receipt, Timeout timeout = {}) const;
  // The same, with a patch that is applied in the same event. Each of its leaves starts with the
  // batch's size. Both wait for the client's earlier updates.
  absl::StatusOr<bool> Ack(const Batch& batch, const TensorDict& patch = TensorDict(),
                           Timeout timeout = {}) const;
  // Puts the units back at the front of the queue. Even if it fails, they are no longer renewed.
  absl::Status Release(const std::string& receipt, Timeout timeout = {}) const;

  // `handles` is int64 [..., 2], as a batch of any view of the table gives it.
  absl::StatusOr<Outcomes> UpdatePriorities(const Tensor& handles, const Tensor& priorities,
                                            Timeout timeout = {}) const;
  // Returns at once, unless 64 MiB of updates are waiting. A client's updates of all kinds are
  // applied in order. If one fails, the next one or FlushUpdates also returns its error.
  absl::StatusOr<FutureOutcomes> UpdatePrioritiesAsync(const Tensor& handles,
                                                       const Tensor& priorities,
                                                       Timeout timeout = {}) const;
  absl::Status FlushUpdates(Timeout timeout = {}) const;

  // The sums over the shards. Those that are away are left out, and listed in `missing_shards`.
  // The default view's have the table's name, and those of the other views in `views`.
  absl::StatusOr<v1::TableStats> Stats(std::vector<size_t>* missing_shards = nullptr) const;

 private:
  friend class Table;
  // `info` must have the view.
  View(std::shared_ptr<Session> session, v1::TableInfo info, std::string view);

  absl::Status Adopt(v1::TableInfo info);
  v1::SampleRequest SampleRequestOf(int64_t slices, const SampleOptions& options) const;
  absl::StatusOr<Batch> Draw(const v1::SampleRequest& request, bool contiguous, absl::Time deadline,
                             Canceller* canceller = nullptr) const;
  absl::Status CheckSteps(const v1::SampleRequest& request, const Batch& batch) const;
  absl::StatusOr<Outcomes> SendUpdate(const absl::StatusOr<EncodedUpdate>& update,
                                      Timeout timeout) const;
  absl::StatusOr<FutureOutcomes> QueueUpdate(absl::StatusOr<EncodedUpdate> update,
                                             Timeout timeout) const;

  template <typename Request>
  Request NewRequest() const {
    Request request;
    request.set_table(table_name());
    if constexpr (requires { request.view(); }) request.set_view(view_);
    return request;
  }

  std::shared_ptr<Session> session_;
  std::shared_ptr<const v1::TableInfo> info_;
  std::string view_;
  // The records were seen to have no "steps_to_next_obs" of their own.
  std::shared_ptr<std::atomic<bool>> stores_no_steps_ = std::make_shared<std::atomic<bool>>();
};

// Adds a shard's figures to those of others, view by view. Times of waiting overlap, so the longer
// one stays, as does the later epoch.
void AddStats(const v1::TableStats& shard, v1::TableStats& sum);

}  // namespace replayring::client
