// The calls on a view that is a queue. service.proto describes them.
#pragma once

#include <span>
#include <string>

#include "server/records/patch.h"
#include "server/table/table.h"

namespace replayring {

struct ReceiptRequest {
  std::string view;
  std::string receipt;
};

struct Acknowledgement {
  bool finished = false;
  // It holds once the journal's events up to this one are durable.
  uint64_t event = 0;
};

// `patch` may be null.
Attempt<Acknowledgement> Acknowledge(Table& table, const ReceiptRequest& request,
                                     const Patch* patch, const Caller& caller);
absl::StatusOr<v1::RenewResponse> RenewLeases(Table& table, const ReceiptRequest& request);
absl::Status ReleaseLeases(Table& table, const ReceiptRequest& request, bool were_seen);
// Ends those whose time is up, and sets the alarm for the next.
void ExpireLeases(Table& table);

// The steps that a sample of a queue has before and after its choice. The first ends old leases and
// drops the stale units among the first `slices`. It returns false if that is more than one step's
// work.
absl::StatusOr<bool> ReadyQueue(const Table::Lock& lock, View& view, int64_t slices,
                                std::optional<double> min_version);
// Leases the units, or without a lease finishes them.
void Deliver(const Table::Lock& lock, View& view, std::span<const Slice> units,
             v1::Slices& described);

}  // namespace replayring
