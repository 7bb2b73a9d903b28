#include "client/cpp/shards.h"

#include <algorithm>
#include <set>
#include <utility>

#include "absl/time/clock.h"

namespace replayring::client {
namespace {

constexpr absl::string_view kDescribe = "DescribeShard";

// Asks several shards, and asks those that fail again, until enough of them have answered.
class Broadcast {
 public:
  Broadcast(Shards& shards, const char* method, const Shards::Requests& requests, Need need,
            const CallOptions& options)
      : shards_(shards),
        method_(method),
        requests_(requests),
        need_(need),
        options_(options),
        fan_out_(shards.workers(), options.canceller) {}
  ~Broadcast() {
    if (need_ == Need::kAll) fan_out_.Abort();
  }
  Broadcast(const Broadcast&) = delete;
  Broadcast& operator=(const Broadcast&) = delete;

  absl::StatusOr<Replies> Run() {
    for (Backoff backoff;;) {
      Start();
      RR_ASSIGN_OR_RETURN(const bool has_grown, Collect());
      if (options_.canceller != nullptr && options_.canceller->cancelled())
        return absl::CancelledError();
      if (has_grown) {
        RR_RETURN_IF_ERROR(shards_.Refresh(options_.deadline).status());
        continue;
      }
      if (obstacles_.empty()) return replies_;
      const absl::Duration left = options_.deadline - absl::Now();
      const bool is_late = left <= absl::ZeroDuration() && fan_out_.empty();
      if (CanGoOn(is_late)) {
        for (const auto& [shard, obstacle] : obstacles_) {
          if (shard < shards_.size()) replies_.away.push_back(shard);
        }
        return replies_;
      }
      if (is_late) return obstacles_.begin()->second;
      if (method_ != kDescribe) shards_.Reconsider();
      absl::SleepFor(std::min(backoff.Next(), left));
    }
  }

 private:
  void Start() {
    obstacles_.clear();
    were_there_.clear();
    const Shards::Connections connections = shards_.connections();
    for (size_t shard = 0; shard < connections.size(); ++shard) {
      if (replies_.found.contains(shard) || replies_.lacking.contains(shard)) continue;
      std::optional<Rope> request = requests_(shard);
      if (!request) continue;
      Connection& connection = *connections[shard];
      obstacles_[shard] = Silence(connection.address());
      if (!connection.presence().away) were_there_.insert(shard);
      const bool is_passed_over = need_ != Need::kAll && connection.presence().overdue > 0;
      if (fan_out_.IsPending(shard) || is_passed_over) continue;
      fan_out_.Start(shard, connections[shard],
                     {method_, *std::move(request), options_.deadline, options_.timeout_field});
    }
  }

  // Returns whether a shard has said that the list has grown.
  absl::StatusOr<bool> Collect() {
    bool has_grown = false;
    const absl::Time at_least = absl::Now() + absl::Milliseconds(50);
    while (std::optional<FanOut::Outcome> outcome = fan_out_.Next(at_least)) {
      const absl::Status& status = outcome->reply.status();
      obstacles_.erase(outcome->shard);
      if (status.ok()) {
        replies_.found[outcome->shard] = *std::move(outcome->reply);
      } else if (absl::IsNotFound(status)) {
        replies_.lacking[outcome->shard] = status;
      } else if (HasGrown(status)) {
        has_grown = true;
      } else if (options_.Retries(status) || IsAbsence(status)) {
        obstacles_[outcome->shard] = status;
      } else {
        return status;
      }
    }
    return has_grown;
  }

  bool CanGoOn(bool is_late) const {
    if (need_ == Need::kAll || (need_ == Need::kOne && replies_.found.empty())) return false;
    // A shard whose connection has only just broken gets a second try.
    return std::ranges::all_of(obstacles_, [&](const auto& entry) {
      const auto& [shard, obstacle] = entry;
      return IsAbsence(obstacle) &&
             (is_late || fan_out_.IsPending(shard) || !were_there_.contains(shard));
    });
  }

  Shards& shards_;
  const char* method_;
  const Shards::Requests& requests_;
  const Need need_;
  const CallOptions& options_;
  FanOut fan_out_;
  Replies replies_;
  // Why each shard that has yet to answer has not.
  std::map<size_t, absl::Status> obstacles_;
  // The shards that were not yet known to be away when they were last asked.
  std::set<size_t> were_there_;
};

}  // namespace

bool HasGrown(const absl::Status& status) { return ReasonOf(status) == Reason::kShardsChanged; }

Shards::Requests OnlyTo(std::map<size_t, Rope> requests) {
  return [requests = std::move(requests)](size_t shard) {
    const auto found = requests.find(shard);
    return found == requests.end() ? std::nullopt : std::optional(found->second);
  };
}

Shards::Shards(std::vector<std::string> given, ClientOptions options)
    : given_(given.empty() ? std::vector<std::string>(1) : std::move(given)),
      options_(std::move(options)) {
  Adopt(given_);
}

void Shards::Adopt(const std::vector<std::string>& addresses) {
  const MutexLock lock(mutex_);
  Connections known = std::exchange(connections_, {});
  for (const std::string& address : addresses) {
    const auto found = std::ranges::find_if(
        known, [&](const auto& old) { return old != nullptr && old->address() == address; });
    connections_.push_back(found != known.end() ? std::move(*found)
                                                : std::make_shared<Connection>(address, options_));
    connections_.back()->Place(connections_.size() - 1, addresses.size());
  }
}

Shards::Connections Shards::connections() const {
  const MutexLock lock(mutex_);
  return connections_;
}

size_t Shards::size() const {
  const MutexLock lock(mutex_);
  return connections_.size();
}

absl::StatusOr<std::shared_ptr<Connection>> Shards::At(size_t shard) const {
  const MutexLock lock(mutex_);
  if (shard < connections_.size()) return connections_[shard];
  return absl::NotFoundError(
      absl::StrCat("there is no shard ", shard, ": it was removed, or never listed"));
}

size_t Shards::CountOf(const v1::DescribeShardResponse& shard) const {
  return shard.addresses().empty() ? given_.size() : shard.addresses_size();
}

absl::StatusOr<Shards::Descriptions> Shards::Refresh(absl::Time deadline) {
  {
    const MutexLock lock(mutex_);
    refreshed_at_ = absl::Now();
  }
  RR_ASSIGN_OR_RETURN(Descriptions shards,
                      Gather<v1::DescribeShardResponse>("DescribeShard", v1::DescribeShardRequest(),
                                                        Need::kOne, deadline));
  const v1::DescribeShardResponse& longest =
      std::ranges::max_element(shards, {}, [&](const auto& entry) {
        return CountOf(entry.second);
      })->second;
  std::vector<std::string> addresses(longest.addresses().begin(), longest.addresses().end());
  addresses.resize(CountOf(longest));
  // A list of the user's own may hold names under which only this client reaches the shards.
  if (given_.size() > 1)
    std::copy_n(given_.begin(), std::min(given_.size(), addresses.size()), addresses.begin());
  if (addresses.size() == 1 || longest.gateway())
    std::ranges::fill(addresses, connections()[0]->address());
  Adopt(addresses);
  return shards;
}

void Shards::Reconsider() {
  {
    const MutexLock lock(mutex_);
    if (connections_.size() == 1 || absl::Now() < refreshed_at_ + absl::Seconds(1)) return;
  }
  Refresh(absl::Now()).IgnoreError();
}

absl::StatusOr<Rope> Shards::Call(size_t shard, const char* method, const Rope& request,
                                  const CallOptions& options) {
  while (true) {
    RR_ASSIGN_OR_RETURN(const auto connection, At(shard));
    absl::StatusOr<Rope> reply = connection->Call(method, request, options);
    if (!HasGrown(reply.status())) return reply;
    RR_RETURN_IF_ERROR(Refresh(options.deadline).status());
  }
}

absl::StatusOr<std::optional<Rope>> Shards::CallOnly(const char* method, const Rope& request,
                                                     const CallOptions& options) {
  for (Connections all = connections(); all.size() == 1; all = connections()) {
    absl::StatusOr<Rope> reply = all[0]->Call(method, request, options);
    if (reply.ok()) return std::optional(*std::move(reply));
    if (!HasGrown(reply.status())) return reply.status();
    RR_RETURN_IF_ERROR(Refresh(options.deadline).status());
  }
  return std::optional<Rope>();
}

absl::StatusOr<Replies> Shards::AskEach(const char* method, const Requests& requests, Need need,
                                        const CallOptions& options) {
  if (const std::optional<Rope> request = size() == 1 ? requests(0) : std::nullopt) {
    absl::StatusOr<std::optional<Rope>> reply = CallOnly(method, *request, options);
    if (absl::IsNotFound(reply.status())) return Replies{.lacking = {{0, reply.status()}}};
    RR_RETURN_IF_ERROR(reply.status());
    if (*reply) return Replies{.found = {{0, **std::move(reply)}}};
  }
  // A call may outlast its caller, and so must own its bytes.
  const Requests owned = [&](size_t shard) {
    const std::optional<Rope> request = requests(shard);
    return request ? std::optional(request->Owned()) : std::nullopt;
  };
  RR_ASSIGN_OR_RETURN(Replies replies, Broadcast(*this, method, owned, need, options).Run());
  if (!replies.away.empty() && method != kDescribe) Reconsider();
  return replies;
}

absl::StatusOr<Replies> Shards::Ask(const char* method, const Rope& request, Need need,
                                    const CallOptions& options) {
  return AskEach(method, [&](size_t /*shard*/) { return request; }, need, options);
}

absl::Status Shards::AwaitAll(const CallOptions& options) {
  return Ask("ListTables", {}, Need::kAll, options).status();
}

absl::Status Shards::Command(const char* method, const Rope& request, const CallOptions& options) {
  RR_ASSIGN_OR_RETURN(const std::optional<Rope> reply, CallOnly(method, request, options));
  if (reply) return absl::OkStatus();
  RR_RETURN_IF_ERROR(AwaitAll({options.deadline, 0, options.canceller}));
  RR_ASSIGN_OR_RETURN(const Replies replies, Ask(method, request, Need::kAll, options));
  return replies.CheckAny();
}

}  // namespace replayring::client
