#include "server/persistence/persistence.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "server/persistence/manifest.h"

namespace replayring {
namespace {

using std::chrono::steady_clock;

constexpr auto kPollInterval = std::chrono::milliseconds(250);
constexpr auto kRetryInterval = std::chrono::seconds(2);
constexpr uint64_t kMinGrowthBytes = uint64_t{256} << 20;

}  // namespace

absl::StatusOr<ScanResult> RecoverAndResume(Log& log, const Environment& environment,
                                            Catalog& catalog, ParameterStore& parameters,
                                            const Progress& progress) {
  Folder& folder = log.folder();
  RR_ASSIGN_OR_RETURN(ScanResult result,
                      Recovery(environment, progress).Run(folder, catalog, parameters));
  if (result.is_new) {
    result.checkpoint.set_next_segment(1);
    result.checkpoint.set_next_event(1);
    result.checkpoint.set_shard_index(environment.shard_index);
    RR_RETURN_IF_ERROR(log.Resume({{{FileKind::kLog, 1}}}));
    RR_RETURN_IF_ERROR(log.Flush());
    RR_RETURN_IF_ERROR(WriteManifest(folder, kManifest, result.checkpoint));
    RR_RETURN_IF_ERROR(WriteManifest(folder, kSpareManifest, result.checkpoint));
  } else {
    RR_RETURN_IF_ERROR(log.Resume(result.log));
    // The checkpoint that was read must be the durable one before another's files go.
    if (folder.Sync().ok()) RemoveUnnamedFiles(folder, result.checkpoint).IgnoreError();
  }
  // If the disk does not take it, writes are refused until it does, and sampling goes on.
  disk::Event start;
  start.set_start(true);
  log.Append(std::move(start), {});
  log.Flush().IgnoreError();
  return result;
}

Persistence::Persistence(Log& log, Checkpointer checkpointer, const Environment& environment,
                         absl::Duration checkpoint_interval)
    : log_(log),
      checkpointer_(std::move(checkpointer)),
      environment_(environment),
      interval_(checkpoint_interval),
      flusher_([this] {
        while (log_.AwaitWork()) log_.Flush().IgnoreError();
      }),
      checkpoints_(&Persistence::TakeCheckpoints, this) {}

uint64_t Persistence::RequestCheckpoint() {
  const MutexLock lock(mutex_);
  changed_.NotifyAll();
  return wanted_ = begun_ + 1;
}

Attempt<Done> Persistence::AwaitCheckpoint(uint64_t ticket, const Caller& caller) {
  const MutexLock lock(mutex_);
  if (ended_ >= ticket) {
    if (outcome_.ok()) return Done();
    return Error(Reason::kNoRoom, "the checkpoint failed: ", outcome_.message());
  }
  waiters_.Park(caller.waiter, ticket);
  // A client that retries a failed checkpoint sees only the last of its errors.
  return Waiting::For("the checkpoint to be written",
                      outcome_.ok() ? "" : "; the last one failed: ", outcome_.message());
}

void Persistence::Unpark(const Waiter& waiter) {
  const MutexLock lock(mutex_);
  waiters_.Unpark(&waiter);
}

bool Persistence::last_checkpoint_failed() const {
  const MutexLock lock(mutex_);
  return !outcome_.ok();
}

bool Persistence::IsDue(steady_clock::duration since_last) const {
  if (wanted_ > begun_ || absl::FromChrono(since_last) >= interval_) return true;
  if (outcome_.ok() && log_.folder().has_lost_files()) return true;
  if (!outcome_.ok() || log_.is_short_of_space()) return since_last >= kRetryInterval;
  // This bounds the disk's use, and the time to recover, however fast the actors write.
  return log_.growth() > std::max<uint64_t>(kMinGrowthBytes, environment_.pool.budget().used());
}

void Persistence::TakeCheckpoints() {
  for (steady_clock::time_point last = steady_clock::now();; last = steady_clock::now()) {
    {
      const MutexLock lock(mutex_);
      while (!stopping_ && !IsDue(steady_clock::now() - last)) {
        changed_.Wait(mutex_, steady_clock::now() + kPollInterval);
      }
      if (stopping_) return;
      ++begun_;
    }
    const absl::Status outcome = checkpointer_.Run();
    const MutexLock lock(mutex_);
    if (!outcome.ok() && outcome_.code() != outcome.code())
      environment_.warn(absl::StrCat("a checkpoint failed: ", outcome.message()));
    outcome_ = outcome;
    ended_ = begun_;
    waiters_.Release([ended = ended_](uint64_t ticket) { return ticket <= ended; });
  }
}

void Persistence::StopThreads() {
  {
    const MutexLock lock(mutex_);
    stopping_ = true;
    changed_.NotifyAll();
  }
  log_.Stop();
  for (std::thread* thread : {&checkpoints_, &flusher_}) {
    if (thread->joinable()) thread->join();
  }
}

absl::Status Persistence::Shutdown() {
  StopThreads();
  return WithContext(checkpointer_.Run(/*at_shutdown=*/true), "the last checkpoint failed");
}

}  // namespace replayring
