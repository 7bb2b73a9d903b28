#include "client/cpp/sender.h"

#include <algorithm>
#include <iostream>
#include <utility>

#include "client/cpp/agreement.h"
#include "client/cpp/table_info.h"
#include "common/base/limits.h"

namespace replayring::client {

Sender::Sender(std::shared_ptr<Session> session, size_t shard, v1::WriteRequest::Open open,
               const WriterOptions& options, double share)
    : session_(std::move(session)),
      shard_(shard),
      share_(share),
      linger_(options.max_delay / 2),
      outbox_(share == 1 ? options.max_bytes
                         : static_cast<size_t>(static_cast<double>(options.max_bytes) * share)) {
  *open_.mutable_open() = std::move(open);
  thread_ = std::thread(&Sender::Reconnect, this);
}

Sender::~Sender() {
  {
    const MutexLock lock(mutex_);
    failure_.Update(absl::CancelledError());
    changed_.NotifyAll();
  }
  canceller_.Cancel();
  thread_.join();
}

absl::Status Sender::Wait(absl::Time deadline, const char* goal) {
  RR_RETURN_IF_ERROR(failure_);
  if (absl::Now() < deadline) {
    changed_.Wait(mutex_, ToTimePoint(deadline));
    return absl::OkStatus();
  }
  if (!obstacle_.ok()) {
    return Error(Reason::kTimeout, "timed out waiting for ", goal, ": ", obstacle_.message());
  }
  RR_ASSIGN_OR_RETURN(const auto connection, session_->shards().At(shard_));
  return Error(Reason::kTimeout, "timed out waiting for ", goal, ": the daemon at ",
               connection->address(), " has not answered");
}

absl::StatusOr<v1::TableInfo> Sender::AwaitOpening(absl::Time deadline) {
  const MutexLock lock(mutex_);
  while (!info_) {
    const absl::Status status = Wait(deadline, "the streams");
    if (absl::IsDeadlineExceeded(status) && absl::IsUnavailable(obstacle_)) return obstacle_;
    RR_RETURN_IF_ERROR(status);
  }
  return *info_;
}

void Sender::SetSchema(const v1::Layout& schema, const v1::Layout& required) {
  const MutexLock lock(mutex_);
  *required_.mutable_schema() = required;
  outbox_.SetSchema(schema);
  changed_.NotifyAll();
}

void Sender::Hurry(bool durably) {
  outbox_.Seal();
  if (durably) hurried_ = outbox_.sealed();
  changed_.NotifyAll();
}

absl::Status Sender::AwaitRoom(size_t bytes, int64_t records, absl::Time deadline) {
  if (outbox_.HasRoom(bytes, records)) return absl::OkStatus();
  Hurry(/*durably=*/!outbox_.HasRoom(bytes, 0));
  while (!outbox_.HasRoom(bytes, records)) {
    RR_RETURN_IF_ERROR(Wait(deadline, "room in the writer's buffer"));
  }
  return absl::OkStatus();
}

absl::Status Sender::Reserve(const Rows& rows, std::span<const Run> runs, absl::Time deadline) {
  size_t bytes = 0;
  int64_t records = 0;
  for (const Run& run : runs) {
    bytes += rows.Measure(run);
    records += run.count;
  }
  const MutexLock lock(mutex_);
  RR_RETURN_IF_ERROR(failure_);
  if (life_ != Life::kWriting) return Error(Reason::kBadRequest, "the writer is closed");
  const bool fits = bytes <= outbox_.max_bytes() && records <= outbox_.max_unaccepted();
  return fits ? AwaitRoom(bytes, records, deadline) : absl::OkStatus();
}

absl::Status Sender::Put(const Rows& rows, std::span<const Run> runs, absl::Time deadline,
                         int64_t& taken) {
  const MutexLock lock(mutex_);
  for (const Run& run : runs) RR_RETURN_IF_ERROR(PutRun(rows, run, deadline, taken));
  return absl::OkStatus();
}

absl::Status Sender::PutRun(const Rows& rows, Run run, absl::Time deadline, int64_t& taken) {
  const size_t most_bytes = std::min(Outbox::kChunkBytes, outbox_.max_bytes());
  while (run.count > 0) {
    const size_t first_bytes = std::max<size_t>(rows.Measure({run.stream, run.first, 1}), 1);
    Run piece = run;
    piece.count = std::min({run.count, Outbox::kChunkRecords, outbox_.max_unaccepted(),
                            std::max<int64_t>(static_cast<int64_t>(most_bytes / first_bytes), 1)});
    // Later records may have longer texts than the first.
    while (piece.count > 1 && rows.Measure(piece) > most_bytes) piece.count /= 2;
    const size_t bytes = rows.Measure(piece);
    RR_RETURN_IF_ERROR(AwaitRoom(bytes, piece.count, deadline));

    const bool was_filling = outbox_.is_filling();
    const uint64_t sealed = outbox_.sealed();
    outbox_.Put(rows, piece, bytes);
    if (!was_filling || outbox_.sealed() != sealed) {
      due_ = absl::Now() + linger_;
      changed_.NotifyAll();
    }
    taken += piece.count;
    run = {run.stream, run.first + piece.count, run.count - piece.count};
  }
  return absl::OkStatus();
}

absl::Status Sender::Flush(bool durable, absl::Time deadline) {
  const MutexLock lock(mutex_);
  RR_RETURN_IF_ERROR(failure_);
  Hurry(durable);
  for (const uint64_t last = outbox_.sealed();
       (durable ? outbox_.durable() : outbox_.accepted()) < last;) {
    RR_RETURN_IF_ERROR(Wait(deadline, "records to be stored"));
  }
  return absl::OkStatus();
}

absl::Status Sender::Close(absl::Time deadline) {
  const MutexLock lock(mutex_);
  life_ = std::max(life_, Life::kClosing);
  Hurry(/*durably=*/true);
  while (life_ != Life::kClosed) {
    const absl::Status status = Wait(deadline, "the writer to close");
    // With every record confirmed, all that is lost is the chance to resume.
    if (!status.ok()) return outbox_.empty() ? absl::OkStatus() : status;
  }
  return absl::OkStatus();
}

void Sender::Reconnect() {
  Backoff backoff;
  uint64_t progress = 0;
  while (true) {
    const auto connection = session_->shards().At(shard_);
    const absl::Status ending = connection.ok() ? Converse(**connection) : connection.status();
    const absl::Status status = connection.ok() ? SecondOpinion(ending) : ending;
    const MutexLock lock(mutex_);
    changed_.NotifyAll();
    if (status.ok()) {
      life_ = Life::kClosed;
      outbox_.ReleaseSpareMemory();
      return;
    }
    if (!IsTransient(status) && ReasonOf(status) != Reason::kDropped) failure_.Update(status);
    obstacle_ = status;
    is_refused_ =
        ReasonOf(ending) == Reason::kNoRoom || ReasonOf(ending) == Reason::kSchemaMismatch;
    if (std::exchange(progress, outbox_.accepted()) < outbox_.accepted()) backoff = {};
    if (!failure_.ok()) return;
    mutex_.Unlock();
    (*connection)->Pause(backoff.Next());
    mutex_.Lock();
  }
}

// Among shards, some errors pass once the list is renewed, the table is copied or keys are added.
absl::Status Sender::SecondOpinion(const absl::Status& error) {
  Shards& shards = session_->shards();
  const absl::Time deadline = absl::Now() + absl::Seconds(1);
  std::optional<v1::TableInfo> known;
  std::string table;
  {
    const MutexLock lock(mutex_);
    known = info_;
    table = open_.open().table();
  }
  absl::Status failure;
  if (HasGrown(error) && known) {
    failure = shards.Refresh(deadline).status();
  } else if (ReasonOf(error) == Reason::kNotFound && shards.size() > 1) {
    const absl::StatusOr<v1::TableInfo> info = DescribeTable(shards, table, deadline);
    if (info.ok() && known &&
        OptionsAtCreation(*info).SerializeAsString() !=
            OptionsAtCreation(*known).SerializeAsString())
      return error;
    failure = info.status();
  } else if (ReasonOf(error) == Reason::kSchemaMismatch && known && shards.size() > 1) {
    const absl::StatusOr<v1::TableInfo> info = DescribeTable(shards, table, deadline);
    if (info.ok()) {
      if (info->options().defaults_size() <= known->options().defaults_size()) return error;
      return absl::UnavailableError(absl::StrCat("shard ", shard_,
                                                 " lacks keys that were added on others; if that "
                                                 "was interrupted, repeating it finishes it (",
                                                 error.message(), ")"));
    }
    failure = info.status();
  } else {
    if (absl::IsUnavailable(error)) shards.Reconsider();
    return error;
  }
  if (!failure.ok() && !IsAbsence(failure)) return failure;
  return absl::UnavailableError(absl::StrCat("on shard ", shard_, ", ", error.message()));
}

absl::Status Sender::Converse(Connection& connection) {
  RR_ASSIGN_OR_RETURN(const std::unique_ptr<WriteCall> call, connection.StartWrite(canceller_));
  Rope open;
  {
    const MutexLock lock(mutex_);
    call_ = Call::kOpening;
    open = Seal(open_);
  }
  call->Send(open);
  std::thread sending(&Sender::SendAll, this, std::ref(*call));
  absl::Status misread;
  while (const std::optional<Rope> message = call->Receive()) {
    v1::WriteResponse response;
    misread.Update(ParseReply(*message, response).status());
    if (misread.ok()) misread = Note(response);
    // The call has to end before its sending thread can.
    if (!misread.ok()) canceller_.Cancel();
  }
  {
    const MutexLock lock(mutex_);
    call_ = Call::kOver;
    changed_.NotifyAll();
  }
  sending.join();
  const absl::Status ending = call->Finish();
  RR_RETURN_IF_ERROR(misread);
  RR_RETURN_IF_ERROR(ending);
  const MutexLock lock(mutex_);
  if (life_ == Life::kClosing && outbox_.empty()) return absl::OkStatus();
  return absl::UnavailableError(
      absl::StrCat("the daemon at ", connection.address(), " ended the writer's call early"));
}

absl::Status Sender::Note(const v1::WriteResponse& response) {
  const MutexLock lock(mutex_);
  if (std::max(response.accepted(), response.durable()) > outbox_.sealed())
    return MalformedReply("it confirms records that were never sent");
  if (response.has_opened()) {
    const v1::WriteResponse::Opened& opened = response.opened();
    if (opened.streams_size() != open_.open().streams_size())
      return MalformedReply("it does not answer for each stream");
    if (info_ && !std::ranges::all_of(opened.streams(), &v1::WriteResponse::Stream::continued)) {
      std::clog << "replayring: table " << Quote(opened.info().name())
                << " no longer has a writer's earlier records; writing goes on after a gap\n";
    }
    open_.mutable_open()->set_epoch(opened.epoch());
    open_.mutable_open()->set_table_fingerprint(opened.table_fingerprint());
    outbox_.LimitUnaccepted(
        IsPaced(opened.info())
            ? std::max<int64_t>(static_cast<int64_t>(kMaxPacedRecords * share_), 1)
            : INT64_MAX);
    info_ = opened.info();
    persistent_ = opened.persistent();
    call_ = Call::kOpen;
  }
  if (!response.waiting_for().empty()) {
    obstacle_ = Error(Reason::kTimeout, "the daemon is waiting for ", response.waiting_for());
    is_refused_ = false;
  } else if (response.accepted() > outbox_.accepted() || !is_refused_) {
    obstacle_ = absl::OkStatus();
  }
  outbox_.Confirm(response.accepted(), response.durable());
  changed_.NotifyAll();
  return absl::OkStatus();
}

// Returns nothing when the call is over, or when it is time to close it.
std::optional<Rope> Sender::AwaitMessage(Sent& sent) {
  while (call_ == Call::kOpening) changed_.Wait(mutex_);
  while (call_ == Call::kOpen) {
    if (persistent_ && sent.synced < hurried_ && hurried_ <= sent.chunks) {
      sent.synced = sent.chunks;
      v1::WriteRequest sync;
      sync.mutable_sync();
      return Seal(sync);
    }
    if (const std::optional<Outbox::Chunk> chunk = outbox_.After(sent.chunks)) {
      // A table that was made anew has no defaults, and would require added keys from then on.
      if (!info_->has_schema() && !required_.schema().leaves().empty() &&
          !std::exchange(sent.required, true))
        return Seal(required_);
      if (std::exchange(sent.schema, chunk->schema) != chunk->schema) return *chunk->schema;
      sent.chunks = chunk->sequence;
      return chunk->message;
    }
    if (life_ == Life::kClosing && outbox_.empty()) break;
    if (outbox_.is_filling() && absl::Now() >= due_) {
      outbox_.Seal();
    } else {
      changed_.Wait(mutex_, ToTimePoint(outbox_.is_filling() ? due_ : absl::InfiniteFuture()));
    }
  }
  return std::nullopt;
}

void Sender::SendAll(WriteCall& call) {
  for (Sent sent;;) {
    std::optional<Rope> message;
    {
      const MutexLock lock(mutex_);
      message = AwaitMessage(sent);
      if (call_ == Call::kOver) return;
    }
    if (!message) break;
    if (!call.Send(*message)) return;
  }
  v1::WriteRequest close;
  close.mutable_close();
  if (call.Send(Seal(close))) call.StopSending();
}

}  // namespace replayring::client
