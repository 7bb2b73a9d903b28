#include "client/cpp/leased_parts.h"

#include "absl/strings/str_join.h"
#include "absl/time/clock.h"

namespace replayring::client {

void LeasedParts::Hold(const std::vector<Part>& parts) {
  for (const Part& part : parts) {
    for (const std::string& ticket : TicketsOf(part.batch.receipt)) {
      if (tickets_.insert(ticket).second) leases_.Hold(view_, ticket, part.batch.lease);
    }
  }
}

void LeasedParts::HandOver(const Batch& batch) {
  for (const std::string& ticket : TicketsOf(batch.receipt)) tickets_.erase(ticket);
}

bool LeasedParts::GiveBack(std::vector<Part>& parts) {
  std::erase_if(parts, [](const Part& part) { return part.is_leased(); });
  if (tickets_.empty()) return false;
  leases_.Discard(view_, absl::StrJoin(std::exchange(tickets_, {}), ""), /*unseen=*/true);
  return true;
}

void ReleaseLatePart(Connection& connection, const ViewName& view, const Part& part) {
  auto request = view.RequestFor<v1::ReleaseRequest>(part.batch.receipt);
  request.set_unseen(true);
  connection.Attempt("Release", Seal(request), {absl::Now()}).IgnoreError();
}

}  // namespace replayring::client
