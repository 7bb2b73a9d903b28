#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <thread>

#include "absl/time/time.h"
#include "server/persistence/recovery.h"

namespace replayring {

// Fills the catalog and the parameters from the log's folder, or sets up a new one, and resumes
// `log`, which must be the environment's journal. Only a torn tail and unused files are ever
// removed.
absl::StatusOr<ScanResult> RecoverAndResume(Log& log, const Environment& environment,
                                            Catalog& catalog, ParameterStore& parameters,
                                            const Progress& progress);

// The two threads of a daemon with a data folder: one flushes the log, and one takes checkpoints.
class Persistence {
 public:
  Persistence(Log& log, Checkpointer checkpointer, const Environment& environment,
              absl::Duration checkpoint_interval);
  ~Persistence() { StopThreads(); }
  Persistence(const Persistence&) = delete;
  Persistence& operator=(const Persistence&) = delete;

  // Returns a ticket for a checkpoint that begins after this call.
  uint64_t RequestCheckpoint();
  // Waits for it, and then returns how it went.
  Attempt<Done> AwaitCheckpoint(uint64_t ticket, const Caller& caller);
  void Unpark(const Waiter& waiter);
  bool last_checkpoint_failed() const;
  bool is_folder_failing() const { return log_.is_failing() || last_checkpoint_failed(); }

  // Takes the last checkpoint. No table may change any more.
  absl::Status Shutdown();

 private:
  void TakeCheckpoints();
  bool IsDue(std::chrono::steady_clock::duration since_last) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void StopThreads();

  Log& log_;
  Checkpointer checkpointer_;
  const Environment& environment_;
  const absl::Duration interval_;

  mutable Mutex mutex_;
  CondVar changed_;
  // Checkpoints are counted from 1.
  uint64_t wanted_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t begun_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t ended_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Status outcome_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  // Each has a ticket.
  WaitList<uint64_t> waiters_ ABSL_GUARDED_BY(mutex_);

  std::thread flusher_;
  std::thread checkpoints_;
};

}  // namespace replayring
