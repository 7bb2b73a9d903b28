#include "server/storage/memory_budget.h"

#include <algorithm>

#include "common/base/errors.h"

namespace replayring {

size_t MemoryBudget::MeteredBytes(Metered::Kind kind) const {
  return scope_ == Scope::kWholeProcess ? Metered::Total(kind) : 0;
}

size_t MemoryBudget::used() const {
  return stored_ + MeteredBytes(Metered::Kind::kBuffer) + MeteredBytes(Metered::Kind::kMessage);
}

absl::Status MemoryBudget::OutOfMemory(size_t bytes, const char* share_of_limit) const {
  return Error(Reason::kNoRoom, "the daemon is out of memory: ", used(), " bytes are in use, and ",
               bytes, " more would pass ", share_of_limit, "its --memory-limit of ", limit_);
}

absl::Status MemoryBudget::Take(size_t bytes, MemoryUse use) {
  const bool stops_early = use.is_growth && ceiling_ == Ceiling::kUsual;
  const size_t allowed = stops_early ? growth_limit() : limit_ + use.frees;
  // Messages are left out: gRPC's quota shrinks as stored data grows.
  const size_t buffers = stops_early ? MeteredBytes(Metered::Kind::kBuffer) : 0;
  size_t stored = stored_;
  do {
    if (stored + buffers + bytes > allowed && ceiling_ != Ceiling::kNone) {
      return OutOfMemory(bytes, stops_early ? "90% of " : "");
    }
  } while (!stored_.compare_exchange_weak(stored, stored + bytes));
  return absl::OkStatus();
}

absl::Status MemoryBudget::CheckRoom(size_t bytes, MemoryUse use) {
  RR_RETURN_IF_ERROR(Take(bytes, use));
  GiveBack(bytes);
  return absl::OkStatus();
}

absl::StatusOr<Metered> MemoryBudget::ReserveReply(size_t bytes) const {
  constexpr size_t kSmallReplyBytes = size_t{1} << 20;
  constexpr size_t kOverdraftBytes = size_t{16} << 20;
  const size_t allowed = limit_ + (bytes <= kSmallReplyBytes ? kOverdraftBytes : 0);
  if (stored_ + MeteredBytes(Metered::Kind::kBuffer) + bytes > allowed) {
    return OutOfMemory(bytes, "");
  }
  return Metered(Metered::Kind::kBuffer, bytes);
}

absl::Status MemoryBudget::AdmitWaitingWrite(size_t bytes) const {
  constexpr size_t kSmallWriteBytes = size_t{64} << 10;
  if (bytes <= kSmallWriteBytes || used() <= limit_ - limit_ / 20) return absl::OkStatus();
  return OutOfMemory(bytes, "95% of ");
}

size_t MemoryBudget::RoomForMessages() const {
  return limit_ - std::min(limit_, stored_ + MeteredBytes(Metered::Kind::kBuffer));
}

void Charge::Set(size_t bytes) {
  bytes > bytes_ ? budget_.Count(bytes - bytes_) : budget_.GiveBack(bytes_ - bytes);
  bytes_ = bytes;
}

absl::Status Charge::Add(size_t bytes, MemoryUse use) {
  RR_RETURN_IF_ERROR(budget_.Take(bytes, use));
  bytes_ += bytes;
  return absl::OkStatus();
}

}  // namespace replayring
