#include "client/cpp/fan_out.h"

#include <algorithm>
#include <deque>
#include <iostream>
#include <utility>

#include "absl/time/clock.h"

namespace replayring::client {
namespace {

// Beyond the time that the bytes need: how long a shard may be silent before the others go on.
constexpr absl::Duration kPatience = absl::Seconds(1);
// The same for a shard that was already away at its last call.
constexpr absl::Duration kShortPatience = absl::Milliseconds(50);

void NotePresence(Connection& connection, const absl::Status& status) {
  const bool is_away = IsAbsence(status);
  if (!connection.presence().away.exchange(is_away) && is_away) {
    std::clog << absl::StrCat("replayring: a shard is away: ", status.message(), "\n");
  }
}

void DriveReconnection(Connection& connection) {
  if (connection.presence().reconnecting.exchange(true)) return;
  connection.Pause(kShortPatience);
  connection.presence().reconnecting = false;
}

}  // namespace

struct FanOut::Shared {
  Mutex mutex;
  CondVar changed;
  std::deque<Outcome> ended ABSL_GUARDED_BY(mutex);
  bool cancelled ABSL_GUARDED_BY(mutex) = false;
  // By shard: what gets the outcome of a call that ends after the FanOut has been destroyed.
  std::map<size_t, std::function<void(const absl::StatusOr<Rope>&)>> late_handlers
      ABSL_GUARDED_BY(mutex);

  void Deliver(Outcome outcome) {
    const MutexLock lock(mutex);
    if (const auto handler = late_handlers.find(outcome.shard); handler != late_handlers.end())
      return handler->second(outcome.reply);
    ended.push_back(std::move(outcome));
    changed.NotifyAll();
  }
};

FanOut::FanOut(Workers& workers, Canceller* canceller)
    : workers_(workers), canceller_(canceller), shared_(std::make_shared<Shared>()) {
  if (canceller_ == nullptr) return;
  canceller_->Watch([shared = shared_] {
    const MutexLock lock(shared->mutex);
    shared->cancelled = true;
    shared->changed.NotifyAll();
  });
}

FanOut::~FanOut() {
  if (canceller_ != nullptr) canceller_->Watch(nullptr);
  const MutexLock lock(shared_->mutex);
  for (const auto& [shard, call] : pending_) {
    const bool is_overdue = absl::Now() >= call.overdue_at;
    if (is_overdue) {
      NotePresence(*call.connection, Silence(call.connection->address()));
      ++call.connection->presence().overdue;
    }
    shared_->late_handlers[shard] = [call, is_overdue](const absl::StatusOr<Rope>& reply) {
      // A late answer counts as presence, since a distant shard never meets kShortPatience.
      if (!IsAbsence(reply.status())) call.connection->presence().away = false;
      if (reply.ok() && call.take_late_reply) call.take_late_reply(*reply);
      if (is_overdue) --call.connection->presence().overdue;
    };
  }
  for (const Outcome& outcome : shared_->ended) {
    if (pending_.contains(outcome.shard)) shared_->late_handlers[outcome.shard](outcome.reply);
  }
}

void FanOut::Start(size_t shard, const std::shared_ptr<Connection>& connection, Call call) {
  const absl::Duration patience = connection->presence().away
                                      ? kShortPatience
                                      : kPatience + connection->Grace(call.request.size());
  const auto canceller = std::make_shared<Canceller>();
  pending_[shard] = {connection, canceller, std::move(call.take_late_reply),
                     absl::Now() + patience};
  const CallOptions options{call.deadline, call.timeout_field, canceller.get(), /*must_end=*/true};
  workers_.Run(
      [shared = shared_, shard, connection, method = call.method, request = std::move(call.request),
       options] {
        absl::StatusOr<Rope> reply = connection->Attempt(method, request, options);
        const bool is_unreachable = absl::IsUnavailable(reply.status());
        shared->Deliver({shard, std::move(reply)});
        if (is_unreachable) DriveReconnection(*connection);
      },
      canceller);
}

std::optional<FanOut::Outcome> FanOut::Next(absl::Time at_least) {
  for (const auto& [shard, call] : pending_) at_least = std::max(at_least, call.overdue_at);
  const CondVar::TimePoint until = ToTimePoint(at_least);
  if (pending_.empty()) return std::nullopt;
  const MutexLock lock(shared_->mutex);
  while (shared_->ended.empty()) {
    if (shared_->cancelled || !shared_->changed.Wait(shared_->mutex, until)) return std::nullopt;
  }
  Outcome outcome = std::move(shared_->ended.front());
  shared_->ended.pop_front();
  NotePresence(*pending_.extract(outcome.shard).mapped().connection, outcome.reply.status());
  return outcome;
}

void FanOut::Abort() {
  for (const auto& [shard, call] : std::exchange(pending_, {})) call.canceller->Cancel();
}

}  // namespace replayring::client
