#include "server/persistence/log.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "common/base/errors.h"

namespace replayring {
namespace {

// Unless someone waits for them, events gather for this long, or up to this many bytes.
constexpr auto kSyncInterval = std::chrono::milliseconds(200);
constexpr size_t kGroupBytes = size_t{8} << 20;
constexpr size_t kMaxBacklogBytes = size_t{128} << 20;
constexpr size_t kBytesPerEvent = 256;
constexpr uint64_t kMaxReserveBytes = uint64_t{128} << 20;

}  // namespace

Log::Log(Folder& folder, const Environment& environment, uint64_t segment_bytes)
    : folder_(folder),
      environment_(environment),
      max_backlog_(std::min(kMaxBacklogBytes, environment.pool.budget().limit() / 32)),
      segment_bytes_(segment_bytes),
      charge_(environment.pool.budget()) {}

absl::Status Log::Resume(End end) {
  const MutexLock lock(file_mutex_);
  growth_ = end.segment.size;
  segment_ = std::move(end.segment);
  last_ = durable_ = synced_ = end.last_event;
  return folder_.Accept().status();
}

absl::Status Log::StartOver() {
  const MutexLock lock(file_mutex_);
  writer_.reset();
  RR_ASSIGN_OR_RETURN(const auto sizes, folder_.Accept());
  is_anchored_ = false;
  const auto segment = sizes.find(segment_.name.ToString());
  if (segment == sizes.end() || segment->second < segment_.size) {
    segment_ = {{FileKind::kLog, segment_.name.number + 1}};
  }
  finished_.clear();
  return absl::OkStatus();
}

void Log::Anchor() {
  {
    const MutexLock lock(file_mutex_);
    is_anchored_ = true;
  }
  Flush().IgnoreError();
}

absl::Status Log::CheckDisk() const {
  if (failure_.ok()) return failure_;
  if (absl::IsDataLoss(failure_)) {
    return Error(Reason::kNoRoom, "the daemon's data folder has lost files: ", failure_.message());
  }
  return Error(Reason::kNoRoom, "the daemon's disk is full or failing: ", failure_.message());
}

absl::Status Log::AdmitChange() {
  const MutexLock lock(mutex_);
  return CheckDisk();
}

bool Log::is_short_of_space() const {
  const MutexLock lock(mutex_);
  return refused_for_space_;
}

bool Log::is_failing() const {
  const MutexLock lock(mutex_);
  return !failure_.ok() || refused_for_space_ || room_ <= 0;
}

Attempt<Done> Log::AdmitRecords(size_t bytes, const Caller& caller) {
  const MutexLock lock(mutex_);
  RR_RETURN_IF_ERROR(CheckDisk());
  if (std::cmp_greater(bytes + kBytesPerEvent, room_)) {
    refused_for_space_ = true;
    return Error(Reason::kNoRoom, "the daemon's disk is full: ", Quote(folder_.PathOf("")));
  }
  const bool fits =
      backlog_bytes_ <= max_backlog_ && std::cmp_less_equal(backlog_bytes_ + bytes, room_);
  if (fits) return Done();
  awaiting_room_.Park(caller.waiter);
  hurried_ = last_;
  work_.NotifyAll();
  return Waiting::For("the disk to catch up");
}

uint64_t Log::Append(disk::Event event, Rope data) {
  const MutexLock lock(mutex_);
  const size_t bytes = data.size() + kBytesPerEvent;
  event.set_number(++last_);
  backlog_.push_back({std::move(event), std::move(data), bytes, std::chrono::steady_clock::now()});
  backlog_bytes_ += bytes;
  charge_.Set(backlog_.size() * kBytesPerEvent);
  if (backlog_bytes_ >= kGroupBytes) work_.NotifyAll();
  return last_;
}

double Log::LagSeconds() const {
  const MutexLock lock(mutex_);
  if (backlog_.empty()) return 0;
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - backlog_.front().appended)
      .count();
}

bool Log::AwaitDurable(uint64_t event, const std::shared_ptr<Waiter>& waiter) {
  const MutexLock lock(mutex_);
  if (durable_ >= event) return true;
  awaiting_events_.Park(waiter, event);
  return false;
}

void Log::Unpark(const Waiter& waiter) {
  const MutexLock lock(mutex_);
  awaiting_events_.Unpark(&waiter);
  awaiting_room_.Unpark(&waiter);
}

void Log::Hurry() {
  const MutexLock lock(mutex_);
  hurried_ = last_;
  work_.NotifyAll();
}

bool Log::AwaitWork() {
  const auto deadline = std::chrono::steady_clock::now() + kSyncInterval;
  const MutexLock lock(mutex_);
  while (!stopped_) {
    const bool is_due = failure_.ok() && (hurried_ > durable_ || backlog_bytes_ >= kGroupBytes);
    if (is_due || !work_.Wait(mutex_, deadline)) return true;
  }
  return false;
}

void Log::Stop() {
  const MutexLock lock(mutex_);
  stopped_ = true;
  work_.NotifyAll();
}

absl::Status Log::OpenSegment() {
  RR_ASSIGN_OR_RETURN(writer_, FrameWriter::Open(folder_, segment_.name.ToString(), segment_.size));
  // After a crash, what recovery read may so far be only in the page cache.
  RR_RETURN_IF_ERROR(writer_->Sync());
  // An empty segment always comes last, so that the loss of the newest real one shows.
  const FileName follower{FileKind::kLog, segment_.name.number + 1};
  RR_RETURN_IF_ERROR(folder_.OpenToAppend(follower.ToString(), 0).status());
  return folder_.Sync();
}

absl::Status Log::WriteBacklog(bool finish_segment, std::vector<const Entry*>& written) {
  if (!writer_) RR_RETURN_IF_ERROR(OpenSegment());
  std::vector<const Entry*> group;
  {
    // Only this thread removes entries, and adding to a deque moves none.
    const MutexLock lock(mutex_);
    for (const Entry& entry : backlog_) group.push_back(&entry);
  }
  for (const Entry* entry : group) {
    writer_->Add(entry->event, entry->data);
    // While the bytes that were just hashed are still in the processor's cache.
    if (writer_->unwritten() >= kGroupBytes / 2) RR_RETURN_IF_ERROR(writer_->Write());
  }
  const bool finishes = writer_->size() >= (finish_segment ? 1 : segment_bytes_);
  if (group.empty() && !finishes) return folder_.Check();
  RR_RETURN_IF_ERROR(writer_->Sync());
  // An event is durable only if all that recovery needs before it is still there.
  RR_RETURN_IF_ERROR(folder_.Check());
  growth_ += writer_->size() - std::exchange(segment_.size, writer_->size());
  for (const Entry* entry : group) segment_.Note(entry->event);
  written = std::move(group);

  if (finishes) {
    const FileName next{FileKind::kLog, segment_.name.number + 1};
    finished_.push_back(std::exchange(segment_, {next}));
    return OpenSegment();
  }
  // Its frame says how much is synced, so that damage there is not taken for a torn tail.
  writer_->Add(disk::Event(), {});
  return writer_->Write();
}

absl::Status Log::Sync(bool finish_segment) {
  std::vector<const Entry*> written;
  const absl::Status status = WriteBacklog(finish_segment, written);
  // A failed sync may have marked pages clean that never reached the disk, so none is trusted.
  if (!status.ok()) {
    writer_.reset();
    folder_.OpenToAppend(segment_.name.ToString(), segment_.size).IgnoreError();
  }
  const absl::StatusOr<Folder::Space> space = folder_.MeasureSpace();

  std::vector<Entry> done;
  done.reserve(written.size());
  const MutexLock lock(mutex_);
  for (; done.size() < written.size(); backlog_.pop_front()) {
    backlog_bytes_ -= done.emplace_back(std::move(backlog_.front())).bytes;
  }
  if (!done.empty()) synced_ = done.back().event.number();
  if (is_anchored_ && (status.ok() || !done.empty())) durable_ = synced_;
  charge_.Set(backlog_.size() * kBytesPerEvent);
  if (space.ok()) {
    const uint64_t reserve = std::min(kMaxReserveBytes, space->total / 8);
    room_ = static_cast<int64_t>(space->free - reserve);
    // The live records of any segment then fit into the reserve, so it can always be freed.
    segment_bytes_ = std::min(segment_bytes_, reserve / 2);
  }
  if (finish_segment) refused_for_space_ = false;
  const absl::Status failure =
      status.ok() && !is_anchored_
          ? absl::DataLossError("all data is being saved again from memory")
          : status;
  if (failure_.code() != failure.code()) {
    environment_.warn(failure.ok() ? "the disk takes writes again"
                                   : absl::StrCat("writes are refused: ", failure.message()));
  }
  failure_ = failure;
  return status;
}

// All are woken by a failure, so that they can say what they are waiting for.
void Log::WakeWaiters() {
  const MutexLock lock(mutex_);
  awaiting_events_.Release(
      [&, fails = !failure_.ok()](uint64_t event) { return fails || event <= durable_; });
  awaiting_room_.Release([](std::monostate /*need*/) { return true; });
}

absl::Status Log::Flush() {
  absl::Status status;
  {
    const MutexLock lock(file_mutex_);
    status = Sync(false);
  }
  WakeWaiters();
  return status;
}

absl::StatusOr<Log::Turn> Log::Roll() {
  absl::StatusOr<Turn> turn;
  {
    const MutexLock lock(file_mutex_);
    if (const absl::Status status = Sync(true); status.ok()) {
      turn = Turn{std::exchange(finished_, {}), segment_.name.number, synced_ + 1};
      growth_ = 0;
    } else {
      turn = status;
    }
  }
  WakeWaiters();
  return turn;
}

}  // namespace replayring
