#include "client/cpp/session.h"

#include <algorithm>

namespace replayring::client {
namespace {

// A gateway is not told of every drop, so it would keep a gatherer for each name ever sampled.
constexpr size_t kMaxIdleGatherers = 256;

}  // namespace

absl::StatusOr<Rope> Session::Call(size_t shard, const char* method, const Rope& request,
                                   google::protobuf::MessageLite& response,
                                   const CallOptions& options) {
  RR_ASSIGN_OR_RETURN(const Rope reply, shards_.Call(shard, method, request, options));
  return ParseReply(reply, response);
}

absl::StatusOr<std::optional<Batch>> Session::SampleOnly(const Rope& request,
                                                         const CallOptions& options,
                                                         bool contiguous) {
  RR_ASSIGN_OR_RETURN(const std::optional<Rope> reply,
                      shards_.CallOnly("Sample", request, options));
  if (!reply) return std::optional<Batch>();
  v1::SampleResponse response;
  RR_ASSIGN_OR_RETURN(Rope data, ParseReply(*reply, response));
  if (contiguous && response.shared_size() == 0) data = buffers_.Join(data);
  RR_ASSIGN_OR_RETURN(Batch batch, Batch::Decode(response, data));
  return std::optional(std::move(batch));
}

bool Session::IsFar() {
  constexpr absl::Duration kFar = absl::Milliseconds(4);
  const auto connection = shards_.At(0);
  // A busy machine is slow now and then, but a far one always.
  for (int trip = 0; trip < 5; ++trip) {
    const absl::Time start = absl::Now();
    if (!connection.ok() || !(*connection)->Attempt("DescribeShard", {}, {start}).ok() ||
        absl::Now() < start + kFar)
      return false;
  }
  return shards_.size() == 1;
}

std::shared_ptr<Gatherer> Session::GathererOf(const std::string& table, const std::string& view,
                                              const v1::TableOptions& options) {
  const MutexLock lock(mutex_);
  std::shared_ptr<Gatherer>& place = gatherers_[table][view];
  if (place != nullptr) return place;
  auto gatherer = std::make_shared<Gatherer>(options);
  place = gatherer;
  ForgetIdleGatherers();
  return gatherer;
}

void Session::ForgetIdleGatherers() {
  const auto is_idle = [](const auto& entry) {
    return entry.second.use_count() == 1 && entry.second->KeptBytes() == 0;
  };
  size_t idle = 0;
  for (const auto& [table, views] : gatherers_) idle += std::ranges::count_if(views, is_idle);
  if (idle > kMaxIdleGatherers) {
    for (auto& [table, views] : gatherers_) std::erase_if(views, is_idle);
  }
  std::erase_if(gatherers_, [](const auto& entry) { return entry.second.empty(); });
}

std::shared_ptr<Gatherer> Session::FindGatherer(const std::string& table, const std::string& view) {
  const MutexLock lock(mutex_);
  const auto views = gatherers_.find(table);
  return views != gatherers_.end() && views->second.contains(view) ? views->second[view] : nullptr;
}

void Session::ExpireOffers(const std::string& table) {
  const MutexLock lock(mutex_);
  if (!gatherers_.contains(table)) return;
  for (const auto& [view, gatherer] : gatherers_[table]) gatherer->Expire();
}

std::vector<std::shared_ptr<Gatherer>> Session::AllGatherers() {
  const MutexLock lock(mutex_);
  std::vector<std::shared_ptr<Gatherer>> all;
  for (const auto& [table, views] : gatherers_) {
    for (const auto& [view, gatherer] : views) all.push_back(gatherer);
  }
  return all;
}

void Session::ForgetGatherer(const std::string& table, const std::string& view) {
  const MutexLock lock(mutex_);
  if (gatherers_.contains(table)) gatherers_[table].erase(view);
}

void Session::ForgetGatherers(const std::string& table) {
  const MutexLock lock(mutex_);
  gatherers_.erase(table);
}

}  // namespace replayring::client
