#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <utility>

#include "absl/status/statusor.h"
#include "client/cpp/batch.h"
#include "client/cpp/timeout.h"

namespace replayring::client {

// One learner's batches of one epoch. Get one from View::Epoch, and use it from one thread at a
// time. It samples nothing ahead, so what it has not returned is left for the others.
class EpochReader {
 public:
  // Nothing once the epoch is over. After an error it can be called again.
  absl::StatusOr<std::optional<Batch>> Next(Timeout timeout = {});
  // Unless it was given, it is known from the first batch on.
  std::optional<uint64_t> number() const { return number_; }

 private:
  friend class View;
  using Fetch = std::function<absl::StatusOr<Batch>(std::optional<uint64_t> epoch, Timeout)>;

  EpochReader(Fetch fetch, std::optional<uint64_t> number)
      : fetch_(std::move(fetch)), number_(number) {}

  Fetch fetch_;
  std::optional<uint64_t> number_;
  bool is_over_ = false;
};

}  // namespace replayring::client
