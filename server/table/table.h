#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/base/mutex.h"
#include "replayring/v1/table.pb.h"
#include "server/records/fencing.h"
#include "server/records/patch.h"
#include "server/runtime/waiters.h"
#include "server/table/batch.h"
#include "server/table/environment.h"
#include "server/table/recorder.h"
#include "server/table/table_state.h"

namespace replayring {

struct ReadRequest {
  std::string stream;
  std::optional<int64_t> start;
  std::optional<int64_t> stop;
  std::vector<Key> keys;
  bool priorities = false;
  std::vector<int> accepted_codecs;
};

struct ReadResult {
  TensorDict records;
  int64_t start = 0;
  uint64_t stream_id = 0;
  std::vector<double> priorities;
  CompressedLeaves compressed;
};

// A Store behind one lock, with pacing and the calls that wait. Thread-safe. Requests are checked
// and batches are built outside the lock, and so are the large copies of a write.
//
// Write and Sample wait as waiters.h describes. A call that fails has changed nothing. One that
// returns a number is durable once the journal's events up to that one are.
class Table {
 public:
  // `options` come from NormalizeOptions. `id` is the journal's number for its creation.
  Table(uint64_t id, std::string name, v1::TableOptions options, const Environment& environment);
  ~Table();
  Table(const Table&) = delete;
  Table& operator=(const Table&) = delete;

  uint64_t id() const { return id_; }
  const std::string& name() const { return name_; }
  const v1::TableOptions& options() const { return options_; }
  uint64_t fingerprint() const { return fingerprint_; }
  // Null until one is proposed.
  std::shared_ptr<const TableSchema> schema() const;
  // Takes `schema` unless the table has one, and returns the one that it has now.
  absl::StatusOr<std::shared_ptr<const TableSchema>> ProposeSchema(const Schema& schema);

  // The journal's number for its creation or its schema, whichever came last.
  uint64_t defined() const;

  v1::TableInfo Describe() const;
  std::vector<v1::StreamInfo> ListStreams() const;
  v1::TableStats Stats() const;
  // Empty unless the environment tracks ages.
  AgeHistogram SampledAges() const;
  std::vector<bool> Holds(const std::vector<std::string>& streams) const;

  absl::StatusOr<Lease> Open(const Claim& claim, Wakeups& wakeups);
  absl::StatusOr<uint64_t> Write(const Lease& lease, const Chunk& chunk,
                                 std::shared_ptr<Waiter> waiter, Wakeups& wakeups);
  absl::StatusOr<uint64_t> Close(const Lease& lease);

  absl::StatusOr<Batch> Sample(const SampleRequest& request, const std::shared_ptr<Waiter>& waiter,
                               Wakeups& wakeups);
  // Waits as Sample would, and takes nothing.
  absl::Status AwaitSample(const SampleRequest& request, const std::shared_ptr<Waiter>& waiter);
  v1::Offer Offer() const;
  absl::StatusOr<ReadResult> Read(const ReadRequest& request) const;
  void Unpark(const Waiter& waiter);

  absl::StatusOr<Outcomes> Update(const UpdateRequest& request);
  absl::StatusOr<Outcomes> UpdatePriorities(const Tensor& handles, const Tensor& priorities);

  absl::StatusOr<uint64_t> Clear(Wakeups& wakeups);
  absl::StatusOr<uint64_t> DropStream(const std::string& stream, Wakeups& wakeups);
  absl::StatusOr<uint64_t> EndStreams();
  absl::StatusOr<uint64_t> Drop(Wakeups& wakeups);
  // Fails all later calls, and those that wait, with `why`.
  void Retire(absl::Status why, Wakeups& wakeups);

  // For checkpoints and recovery: runs `use` under the lock, even once the table is retired.
  template <typename Use>
  auto WithState(Use use) {
    const MutexLock lock(mutex_);
    return use(state_);
  }
  // Says so if the table will not fit into memory when it is full.
  void Forecast();

 private:
  struct Gathered {
    Choice choice;
    std::vector<Tensor> columns;
    v1::Slices slices;
    Metered reserved;
    std::optional<v1::Offer> offer;
  };

  absl::Status CheckRequest(const SampleRequest& request) const;
  absl::Status AdmitOrPark(const SampleRequest& request, const std::shared_ptr<Waiter>& waiter)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void ObserveAges(const Choice& choice) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  v1::Offer OfferLocked() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<Gathered> Take(const SampleRequest& request, const BatchPlan& plan,
                                Wakeups& wakeups) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<std::vector<Store::Placement>> AwaitTurn(const Lease& lease, const Chunk& chunk)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void CopyUnlocked(DeferredCopies& copies) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Waits until no write is copying, and then says whether the table is still in service.
  absl::Status Quiesce() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool AdmitsWrite() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool AdmitsSample(int64_t slices, bool fresh) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  std::string DescribeSampleWait(const SampleRequest& request) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void WakeAdmitted(Wakeups& wakeups) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Quiesces, and asks whether the journal takes a change.
  absl::Status BeginChange() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void RetireLocked(absl::Status why, Wakeups& wakeups) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void ForecastLocked() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status NoStream(const std::string& stream) const;

  const uint64_t id_;
  const std::string name_;
  const v1::TableOptions options_;
  const uint64_t fingerprint_;
  const Environment& environment_;
  const Recorder recorder_;

  mutable Mutex mutex_;
  absl::Status retired_ ABSL_GUARDED_BY(mutex_);
  TableState state_ ABSL_GUARDED_BY(mutex_);
  Store& store_ ABSL_GUARDED_BY(mutex_) = state_.store;
  Pacer& pacer_ ABSL_GUARDED_BY(mutex_) = state_.pacer;
  uint64_t defined_ ABSL_GUARDED_BY(mutex_);
  int64_t forecast_ ABSL_GUARDED_BY(mutex_) = 0;
  bool warned_ ABSL_GUARDED_BY(mutex_) = false;
  uint64_t clears_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t writes_refused_ ABSL_GUARDED_BY(mutex_) = 0;
  AgeHistogram ages_ ABSL_GUARDED_BY(mutex_);
  WaitList writers_ ABSL_GUARDED_BY(mutex_){environment_.now_micros};
  // Each needs its number of slices, which is negated for a request with `fresh` false.
  WaitList samplers_ ABSL_GUARDED_BY(mutex_){environment_.now_micros};
  // Writes that are copying outside the lock, and calls that wait for there to be none.
  int copying_ ABSL_GUARDED_BY(mutex_) = 0;
  int quiescing_ ABSL_GUARDED_BY(mutex_) = 0;
  CondVar copying_changed_;
};

}  // namespace replayring
