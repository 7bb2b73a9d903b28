#include "client/cpp/leases.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "absl/time/clock.h"

namespace replayring::client {
namespace {

// A daemon takes at most 65,536 tickets in one call.
constexpr size_t kMaxReceiptSize = kTicketSize << 16;
// A long lease is renewed this often too, since it may have been altered to a short one.
constexpr absl::Duration kLongestRenewalPause = absl::Seconds(5);
constexpr absl::Duration kRenewalRetryPause = absl::Milliseconds(100);

absl::Duration RenewalPause(absl::Duration lease) {
  return std::clamp(lease / 3, absl::Milliseconds(1), kLongestRenewalPause);
}

}  // namespace

std::string Leases::Holding::Receipt() const { return absl::StrJoin(tickets, ""); }

Leases::~Leases() {
  std::map<std::pair<std::string, std::string>, std::string> left;
  {
    const MutexLock lock(mutex_);
    closing_ = true;
    for (const auto& [from, holding] : held_) {
      left[{std::get<0>(from), std::get<1>(from)}] += holding.Receipt();
      holding.canceller->Cancel();
    }
    changed_.NotifyAll();
    while (!held_.empty()) changed_.Wait(mutex_);
  }
  for (const auto& [view, receipt] : left)
    Discard({view.first, view.second}, receipt, /*unseen=*/false);
}

void Leases::Hold(const ViewName& view, const std::string& receipt, absl::Duration lease) {
  const absl::Time due = absl::Now() + RenewalPause(lease);
  const MutexLock lock(mutex_);
  for (std::string& ticket : TicketsOf(receipt)) {
    const Lessor from(view.table, view.view, ShardOfTicket(ticket));
    Holding& holding = held_[from];
    holding.tickets.insert(std::move(ticket));
    holding.lease = lease;
    if (due < holding.due) {
      holding.due = due;
      changed_.NotifyAll();
    }
    if (holding.canceller != nullptr) continue;
    holding.canceller = std::make_shared<Canceller>();
    shards_.workers().Run([this, from] { KeepUp(from); }, holding.canceller);
  }
}

void Leases::Forget(const ViewName& view, const std::string& receipt) {
  const MutexLock lock(mutex_);
  for (const std::string& ticket : TicketsOf(receipt)) {
    const auto found = held_.find({view.table, view.view, ShardOfTicket(ticket)});
    if (found != held_.end()) found->second.tickets.erase(ticket);
  }
}

void Leases::KeepUp(const Lessor& from) {
  const MutexLock lock(mutex_);
  Holding& holding = held_.at(from);
  while (!closing_) {
    const absl::Time now = absl::Now();
    if (now < holding.due) {
      changed_.Wait(mutex_, ToTimePoint(holding.due));
      continue;
    }
    if (holding.tickets.empty()) break;
    const std::string receipt = holding.Receipt();
    const absl::Duration lease = holding.lease;
    holding.due = absl::InfiniteFuture();
    mutex_.Unlock();
    absl::Duration pause = kLongestRenewalPause;
    for (size_t at = 0; at < receipt.size(); at += kMaxReceiptSize) {
      pause = std::min(
          pause, Renew(from, receipt.substr(at, kMaxReceiptSize), lease, holding.canceller.get()));
    }
    mutex_.Lock();
    holding.due = std::min(holding.due, now + pause);
  }
  held_.erase(from);
  changed_.NotifyAll();
}

absl::Duration Leases::Renew(const Lessor& from, const std::string& receipt, absl::Duration lease,
                             Canceller* canceller) {
  const auto& [table, name, shard] = from;
  const ViewName view{table, name};
  const CallOptions call{
      .deadline = absl::Now() + absl::Seconds(1), .canceller = canceller, .must_end = true};
  const absl::StatusOr<Rope> reply =
      shards_.Call(shard, "Renew", Seal(view.RequestFor<v1::RenewRequest>(receipt)), call);
  // The view is gone, or gives no more leases.
  if (absl::IsNotFound(reply.status()) || absl::IsInvalidArgument(reply.status()))
    Forget(view, receipt);
  v1::RenewResponse response;
  if (reply.ok() && ParseReply(*reply, response).ok() &&
      response.ended().size() % kTicketSize == 0) {
    Forget(view, response.ended());
    if (response.lease_seconds() > 0) return RenewalPause(absl::Seconds(response.lease_seconds()));
  }
  return std::min(RenewalPause(lease), kRenewalRetryPause);
}

void Leases::Discard(const ViewName& view, const std::string& receipt, bool unseen) {
  Forget(view, receipt);
  for (size_t at = 0; at < receipt.size(); at += kMaxReceiptSize) {
    std::map<size_t, Rope> messages;
    for (const auto& [shard, own] : SplitByShard(receipt.substr(at, kMaxReceiptSize))) {
      auto request = view.RequestFor<v1::ReleaseRequest>(own);
      request.set_unseen(unseen);
      messages[shard] = Seal(request);
    }
    shards_.AskEach("Release", OnlyTo(std::move(messages)), Need::kNone, {absl::Now()})
        .IgnoreError();
  }
}

}  // namespace replayring::client
