#include "server/gateway/sessions.h"

#include <algorithm>
#include <iterator>

#include "server/service/access.h"

namespace replayring::gateway {

std::shared_ptr<client::Session> Sessions::Find(const std::string& token) {
  const auto found = std::ranges::find(entries_, token, &Entry::first);
  if (found == entries_.end()) return nullptr;
  std::rotate(entries_.begin(), found, found + 1);
  return entries_[0].second;
}

size_t Sessions::DropKeptSlices(size_t max_bytes) {
  const MutexLock lock(mutex_);
  std::vector<std::shared_ptr<client::Gatherer>> gatherers;
  for (const auto& [token, session] : entries_)
    std::ranges::move(session->AllGatherers(), std::back_inserter(gatherers));
  size_t bytes = 0;
  for (const auto& gatherer : gatherers) bytes += gatherer->KeptBytes();
  if (bytes <= max_bytes) return 0;
  size_t slices = 0;
  for (const auto& gatherer : gatherers) slices += gatherer->DropKept();
  return slices;
}

absl::StatusOr<std::shared_ptr<client::Session>> Sessions::Of(absl::string_view authorization) {
  constexpr size_t kMaxSessions = 64;
  const std::string token(BearerToken(authorization));
  {
    const MutexLock lock(mutex_);
    if (auto known = Find(token)) return known;
  }
  // A shard must never write a caller's batch into memory that the gateway has lent it.
  const auto session = std::make_shared<client::Session>(
      shards_, client::ClientOptions{.token = token, .tls = tls_, .shared_memory = false});
  RR_RETURN_IF_ERROR(session->shards().Refresh(absl::Now() + absl::Seconds(1)).status());
  // Declared before the lock so that it ends after it: a session waits for its threads.
  Entry oldest;
  const MutexLock lock(mutex_);
  if (auto known = Find(token)) return known;
  entries_.emplace(entries_.begin(), token, session);
  if (entries_.size() > kMaxSessions) {
    oldest = std::move(entries_.back());
    entries_.pop_back();
  }
  return session;
}

}  // namespace replayring::gateway
