#include "client/cpp/epoch_reader.h"

namespace replayring::client {

absl::StatusOr<std::optional<Batch>> EpochReader::Next(Timeout timeout) {
  if (is_over_) return std::optional<Batch>();
  RR_ASSIGN_OR_RETURN(Batch batch, fetch_(number_, timeout));
  if (!batch.epoch) {
    return Error(Reason::kBadRequest, "the view has been altered, and no longer has epochs");
  }
  number_ = batch.epoch;
  is_over_ = batch.ends_epoch;
  if (batch.slices.empty()) return std::optional<Batch>();
  return std::optional(std::move(batch));
}

}  // namespace replayring::client
