#include "client/cpp/session.h"

namespace replayring::client {

absl::StatusOr<Rope> Session::Call(size_t shard, const char* method, const Rope& request,
                                   google::protobuf::MessageLite& response,
                                   const CallOptions& options) {
  RR_ASSIGN_OR_RETURN(const Rope reply, shards_.Call(shard, method, request, options));
  return Unseal(reply, response);
}

std::shared_ptr<Gatherer> Session::GathererOf(const v1::TableInfo& table) {
  const MutexLock lock(mutex_);
  std::shared_ptr<Gatherer>& gatherer = gatherers_[table.name()];
  if (gatherer == nullptr) gatherer = std::make_shared<Gatherer>(table.options());
  return gatherer;
}

std::shared_ptr<Gatherer> Session::FindGatherer(const std::string& table) {
  const MutexLock lock(mutex_);
  const auto found = gatherers_.find(table);
  return found == gatherers_.end() ? nullptr : found->second;
}

void Session::ForgetGatherer(const std::string& table) {
  const MutexLock lock(mutex_);
  gatherers_.erase(table);
}

}  // namespace replayring::client
