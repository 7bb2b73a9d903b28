#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

#include "common/base/mutex.h"
#include "server/persistence/frames.h"
#include "server/persistence/inventory.h"
#include "server/persistence/watched_folder.h"
#include "server/runtime/environment.h"
#include "server/runtime/journal.h"
#include "server/runtime/wait_list.h"
#include "server/storage/block_pool.h"

namespace replayring {

// The journal, as numbered segment files. Events wait in memory until a Flush has written and
// synced them together. It has no thread: its owner calls Flush, and so can a test.
class Log final : public Journal {
 public:
  // Where the log ends, and so where the next Flush goes on.
  struct End {
    FileInfo segment;
    uint64_t last_event = 0;
  };
  // The segments that were finished since the last time, and the new one that follows them.
  struct Turn {
    std::vector<FileInfo> finished;
    uint64_t next_segment;
    uint64_t next_event;
  };

  Log(Folder& folder, const Environment& environment, uint64_t segment_bytes = uint64_t{64} << 20);

  // Must come first. Whatever the segment's file has beyond its size is cut off.
  absl::Status Resume(End end);

  // The folder that it was given. All changes to that must go through this.
  WatchedFolder& folder() { return folder_; }
  // After files have been lost: goes on, in a new segment if this one is among them. No event
  // becomes durable, and changes are refused, until Anchor says that a checkpoint has saved all
  // before it.
  absl::Status StartOver();
  void Anchor();

  absl::Status AdmitChange() override;
  Attempt<Done> AdmitRecords(size_t bytes, const Caller& caller) override;
  uint64_t Append(disk::Event event, Rope data) override;
  uint64_t last() const override { return last_; }
  uint64_t durable() const override { return durable_; }
  double LagSeconds() const override;
  bool AwaitDurable(uint64_t event, const std::shared_ptr<Waiter>& waiter) override;
  void Unpark(const Waiter& waiter) override;
  void Hurry() override;

  // Makes all events so far durable. If it fails, changes are refused until a later one succeeds.
  absl::Status Flush();
  // Flushes, and starts a new segment unless this one is empty.
  absl::StatusOr<Turn> Roll();
  // Returns when a Flush is due, and false once Stop has been called.
  bool AwaitWork();
  void Stop();

  // The bytes that have been written since the last Roll.
  uint64_t growth() const { return growth_; }
  // Whether records have been refused for lack of space since the last Roll.
  bool is_short_of_space() const;
  // Whether the disk is full or failing, or the folder has lost files.
  bool is_failing() const;

 private:
  struct Entry {
    disk::Event event;
    Rope data;
    size_t bytes;
    CondVar::TimePoint appended;
  };

  absl::Status Sync(bool finish_segment) ABSL_EXCLUSIVE_LOCKS_REQUIRED(file_mutex_);
  absl::Status WriteBacklog(bool finish_segment, std::vector<const Entry*>& written)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(file_mutex_);
  absl::Status OpenSegment() ABSL_EXCLUSIVE_LOCKS_REQUIRED(file_mutex_);
  void WakeWaiters();
  absl::Status CheckDisk() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  WatchedFolder folder_;
  const Environment& environment_;
  const size_t max_backlog_;

  // Taken before the other, and held while the disk works.
  Mutex file_mutex_;
  uint64_t segment_bytes_ ABSL_GUARDED_BY(file_mutex_);
  // Its size is what has been synced.
  FileInfo segment_ ABSL_GUARDED_BY(file_mutex_);
  // Absent after a failure, when the file has to be cut back to that size.
  std::optional<FrameWriter> writer_ ABSL_GUARDED_BY(file_mutex_);
  std::vector<FileInfo> finished_ ABSL_GUARDED_BY(file_mutex_);
  // The last event in the files. It is durable if they are anchored.
  uint64_t synced_ ABSL_GUARDED_BY(file_mutex_) = 0;
  bool is_anchored_ ABSL_GUARDED_BY(file_mutex_) = true;

  mutable Mutex mutex_;
  CondVar work_;
  std::deque<Entry> backlog_ ABSL_GUARDED_BY(mutex_);
  size_t backlog_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  Charge charge_ ABSL_GUARDED_BY(mutex_);
  // The bytes that may still be written, leaving a reserve for checkpoints and drops.
  int64_t room_ ABSL_GUARDED_BY(mutex_) = 0;
  bool refused_for_space_ ABSL_GUARDED_BY(mutex_) = false;
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);
  uint64_t hurried_ ABSL_GUARDED_BY(mutex_) = 0;
  bool stopped_ ABSL_GUARDED_BY(mutex_) = false;
  // Each needs an event to be durable.
  WaitList<uint64_t> awaiting_events_ ABSL_GUARDED_BY(mutex_);
  WaitList<> awaiting_room_ ABSL_GUARDED_BY(mutex_);
  std::atomic<uint64_t> last_ = 0;
  std::atomic<uint64_t> durable_ = 0;
  std::atomic<uint64_t> growth_ = 0;
};

}  // namespace replayring
