#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "client/cpp/session.h"

namespace replayring::gateway {

// The gateway is a client of the shards for each token, so it has no rights of its own, and what it
// has sampled with one token never reaches another. Thread-safe.
class Sessions {
 public:
  Sessions(std::vector<std::string> shards, std::optional<client::TlsOptions> tls)
      : shards_(std::move(shards)), tls_(std::move(tls)) {}

  // `authorization` is a call's header, or empty. A new session is kept only if a shard accepts it.
  absl::StatusOr<std::shared_ptr<client::Session>> Of(absl::string_view authorization);
  // Frees the slices that are kept for later calls, if they take more than `max_bytes` in all.
  // Returns how many it freed.
  size_t DropKeptSlices(size_t max_bytes);

 private:
  using Entry = std::pair<std::string, std::shared_ptr<client::Session>>;

  std::shared_ptr<client::Session> Find(const std::string& token)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::vector<std::string> shards_;
  const std::optional<client::TlsOptions> tls_;
  Mutex mutex_;
  // The most recently used comes first.
  std::vector<Entry> entries_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace replayring::gateway
