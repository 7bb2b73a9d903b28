#pragma once

// Receipts, and the calls that end their leases.

#include <cstddef>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/base/rope.h"
#include "replayring/v1/service.pb.h"

namespace replayring::client {

class Session;

// A receipt is tickets, each of which names one lease of one shard.
inline constexpr size_t kTicketSize = 24;

struct ViewName {
  template <typename Request>
  Request RequestFor(const std::string& receipt) const {
    Request request;
    request.set_table(table);
    request.set_view(view);
    request.set_receipt(receipt);
    return request;
  }

  std::string table;
  std::string view;
};

// These need a receipt of whole tickets.
std::vector<std::string> TicketsOf(const std::string& receipt);
size_t ShardOfTicket(const std::string& ticket);
std::map<size_t, std::string> SplitByShard(const std::string& receipt);

// `request` has the whole receipt and any patch, whose bytes are in `data`. These calls wait for
// shards that are away.
absl::StatusOr<bool> SendAcknowledge(Session& session, v1::AcknowledgeRequest request,
                                     const Rope& data, absl::Time deadline);
absl::StatusOr<v1::RenewResponse> SendRenew(Session& session, v1::RenewRequest request,
                                            absl::Time deadline);
absl::Status SendRelease(Session& session, v1::ReleaseRequest request, absl::Time deadline);

}  // namespace replayring::client
