#include "client/cpp/receipt.h"

#include <utility>

#include "client/cpp/agreement.h"
#include "client/cpp/session.h"

namespace replayring::client {
namespace {

absl::Status CheckReceipt(const std::string& receipt) {
  if (receipt.size() % kTicketSize == 0) return absl::OkStatus();
  return Error(Reason::kBadRequest, "the receipt is damaged: it has ", receipt.size(),
               " bytes, and a ticket has ", kTicketSize);
}

// Calls each shard that has tickets in the request's receipt.
template <typename Request>
absl::StatusOr<Replies> Settle(Session& session, const char* method, Request request,
                               const Rope& data, absl::Time deadline) {
  Shards& shards = session.shards();
  std::map<size_t, Rope> messages;
  for (const auto& [shard, own] : SplitByShard(request.receipt())) {
    request.set_receipt(own);
    messages[shard] = Seal(request, data);
  }
  const size_t last = messages.rbegin()->first;
  if (last >= shards.size()) RR_RETURN_IF_ERROR(shards.Refresh(deadline).status());
  if (last >= shards.size()) {
    return Error(Reason::kBadRequest,
                 "the receipt is damaged, or of other daemons: there is no shard ", last);
  }
  absl::StatusOr<Replies> replies =
      shards.AskEach(method, OnlyTo(std::move(messages)), Need::kAll, {deadline});
  session.ExpireOffers(request.table());
  if (replies.ok() && !replies->CheckAny().ok()) {
    // An error if the view is gone. If other shards have it, these have only lost their data.
    RR_RETURN_IF_ERROR(DescribeView(shards, request.table(), request.view(), deadline).status());
  }
  return replies;
}

}  // namespace

std::vector<std::string> TicketsOf(const std::string& receipt) {
  std::vector<std::string> tickets;
  for (size_t at = 0; at < receipt.size(); at += kTicketSize)
    tickets.push_back(receipt.substr(at, kTicketSize));
  return tickets;
}

size_t ShardOfTicket(const std::string& ticket) {
  return static_cast<uint8_t>(ticket[0]) | size_t{static_cast<uint8_t>(ticket[1])} << 8;
}

std::map<size_t, std::string> SplitByShard(const std::string& receipt) {
  std::map<size_t, std::string> shares;
  for (const std::string& ticket : TicketsOf(receipt)) shares[ShardOfTicket(ticket)] += ticket;
  return shares;
}

absl::StatusOr<bool> SendAcknowledge(Session& session, v1::AcknowledgeRequest request,
                                     const Rope& data, absl::Time deadline) {
  RR_RETURN_IF_ERROR(CheckReceipt(request.receipt()));
  const ViewName view{request.table(), request.view()};
  const std::string receipt = request.receipt();
  RR_ASSIGN_OR_RETURN(const Replies replies,
                      Settle(session, "Acknowledge", std::move(request), data, deadline));
  bool finished = replies.lacking.empty();
  for (const auto& [shard, reply] : replies.found) {
    v1::AcknowledgeResponse response;
    RR_RETURN_IF_ERROR(ParseReply(reply, response).status());
    finished = finished && response.finished();
  }
  // After an error the leases are kept up, so that the call can be repeated.
  session.leases().Forget(view, receipt);
  return finished;
}

absl::StatusOr<v1::RenewResponse> SendRenew(Session& session, v1::RenewRequest request,
                                            absl::Time deadline) {
  RR_RETURN_IF_ERROR(CheckReceipt(request.receipt()));
  std::map<size_t, std::string> ended = SplitByShard(request.receipt());
  RR_ASSIGN_OR_RETURN(const Replies replies,
                      Settle(session, "Renew", std::move(request), {}, deadline));
  v1::RenewResponse joined;
  for (const auto& [shard, reply] : replies.found) {
    RR_RETURN_IF_ERROR(ParseReply(reply, joined).status());
    ended[shard] = joined.ended();
  }
  joined.clear_ended();
  for (const auto& [shard, tickets] : ended) joined.mutable_ended()->append(tickets);
  return joined;
}

absl::Status SendRelease(Session& session, v1::ReleaseRequest request, absl::Time deadline) {
  if (request.receipt().empty()) return absl::OkStatus();
  RR_RETURN_IF_ERROR(CheckReceipt(request.receipt()));
  session.leases().Forget({request.table(), request.view()}, request.receipt());
  RR_ASSIGN_OR_RETURN(const Replies replies,
                      Settle(session, "Release", std::move(request), {}, deadline));
  for (const auto& [shard, reply] : replies.found) {
    v1::ReleaseResponse response;
    RR_RETURN_IF_ERROR(ParseReply(reply, response).status());
  }
  return absl::OkStatus();
}

}  // namespace replayring::client
