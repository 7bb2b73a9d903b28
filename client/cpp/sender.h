#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <thread>

#include "absl/functional/function_ref.h"
#include "client/cpp/outbox.h"
#include "client/cpp/session.h"
#include "client/cpp/writer.h"
#include "replayring/v1/service.pb.h"

namespace replayring::client {

// Keeps a Write call open for a writer: sends its outbox, reconnects and resends. Thread-safe.
class Sender {
 public:
  // `share` is its part of the writer's limits.
  Sender(std::shared_ptr<Session> session, size_t shard, v1::WriteRequest::Open open,
         const WriterOptions& options, double share);
  // Gives up whatever is not yet confirmed.
  ~Sender();
  Sender(const Sender&) = delete;
  Sender& operator=(const Sender&) = delete;

  absl::StatusOr<v1::TableInfo> AwaitOpening(absl::Time deadline);
  // For the Puts that follow. One must come before the first. `required` is its keys that have no
  // default.
  void SetSchema(const v1::Layout& schema, const v1::Layout& required);

  // If the runs fit into the outbox at once, it waits until a Put would take them all.
  absl::Status Reserve(const Rows& rows, std::span<const Run> runs, absl::Time deadline);
  // Adds to `taken` the records that it took, which are all of them unless it fails.
  absl::Status Put(const Rows& rows, std::span<const Run> runs, absl::Time deadline,
                   int64_t& taken);
  absl::Status Flush(bool durable, absl::Time deadline);
  absl::Status Close(absl::Time deadline);

 private:
  void Reconnect();
  absl::Status Converse(Connection& connection);
  absl::Status SecondOpinion(const absl::Status& error);
  void SendAll(WriteCall& call);
  // What a call has sent so far: chunks, and requests to sync them.
  struct Sent {
    uint64_t chunks = 0;
    uint64_t synced = 0;
    std::shared_ptr<const Rope> schema;
    bool required = false;
  };
  std::optional<Rope> AwaitMessage(Sent& sent) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Sends what has gathered. With `durably`, the daemon is asked to sync it without delay.
  void Hurry(bool durably) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status Note(const v1::WriteResponse& response);
  absl::Status PutRun(const Rows& rows, Run run, absl::Time deadline, int64_t& taken)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status AwaitRoom(size_t bytes, int64_t records, absl::Time deadline)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Waits for a change. It fails if the writer has, or if the deadline has passed.
  absl::Status Wait(absl::Time deadline, const char* goal) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::shared_ptr<Session> session_;
  const size_t shard_;
  const double share_;
  // The other half of the delay is for the trip.
  const absl::Duration linger_;
  Canceller canceller_;

  Mutex mutex_;
  CondVar changed_;
  v1::WriteRequest open_ ABSL_GUARDED_BY(mutex_);
  v1::WriteRequest required_ ABSL_GUARDED_BY(mutex_);
  std::optional<v1::TableInfo> info_ ABSL_GUARDED_BY(mutex_);
  Outbox outbox_ ABSL_GUARDED_BY(mutex_);
  bool persistent_ ABSL_GUARDED_BY(mutex_) = false;
  // Someone waits for the chunks up to this one to be durable.
  uint64_t hurried_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Time due_ ABSL_GUARDED_BY(mutex_);
  // Why the last call ended or the chunks are not moving, and an error that ends the writer.
  absl::Status obstacle_ ABSL_GUARDED_BY(mutex_);
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);
  // The obstacle is a refusal of chunks, which a new call's opening does not disprove.
  bool is_refused_ ABSL_GUARDED_BY(mutex_) = false;
  enum class Call : uint8_t { kOpening, kOpen, kOver };
  Call call_ ABSL_GUARDED_BY(mutex_) = Call::kOver;
  enum class Life : uint8_t { kWriting, kClosing, kClosed };
  Life life_ ABSL_GUARDED_BY(mutex_) = Life::kWriting;

  std::thread thread_;
};

}  // namespace replayring::client
