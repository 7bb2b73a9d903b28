#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "client/cpp/fan_out.h"
#include "client/cpp/reply.h"
#include "replayring/v1/shard.pb.h"

namespace replayring::client {

// How many shards must answer for a call to go on without those that are away. With kOne, an answer
// of NOT_FOUND does not count.
enum class Need : uint8_t { kNone, kOne, kAll };

struct Replies {
  // NOT_FOUND if every shard that answered said so.
  absl::Status CheckAny() const {
    return found.empty() && !lacking.empty() ? lacking.begin()->second : absl::OkStatus();
  }

  // NOT_FOUND if any shard said so.
  absl::Status CheckAll() const {
    return lacking.empty() ? absl::OkStatus() : lacking.begin()->second;
  }

  // Parses the replies in `found`. It is NOT_FOUND if every shard that answered said so.
  template <typename Response>
  absl::StatusOr<std::map<size_t, Response>> Parse() const {
    RR_RETURN_IF_ERROR(CheckAny());
    std::map<size_t, Response> responses;
    for (const auto& [shard, reply] : found)
      RR_RETURN_IF_ERROR(ParseReply(reply, responses[shard]).status());
    return responses;
  }

  // By shard: the replies, the errors of NOT_FOUND, and the shards that gave neither.
  std::map<size_t, Rope> found;
  std::map<size_t, absl::Status> lacking;
  std::vector<size_t> away;
};

// The list of shards, and calls that go to one of them or to all. One address is taken for the only
// shard until its daemon says otherwise. Thread-safe.
class Shards {
 public:
  using Connections = std::vector<std::shared_ptr<Connection>>;
  using Descriptions = std::map<size_t, v1::DescribeShardResponse>;
  // A shard's request, or nothing if it is not to be asked.
  using Requests = std::function<std::optional<Rope>(size_t shard)>;

  Shards(std::vector<std::string> given, ClientOptions options);

  Connections connections() const;
  size_t size() const;
  absl::StatusOr<std::shared_ptr<Connection>> At(size_t shard) const;
  // The number of shards according to this shard's description.
  size_t CountOf(const v1::DescribeShardResponse& shard) const;
  Workers& workers() { return workers_; }

  // Takes the longest list of any shard that answers.
  absl::StatusOr<Descriptions> Refresh(absl::Time deadline);
  // Refreshes at most once a second, since a shard that is away may have been removed or moved.
  void Reconsider();

  absl::StatusOr<Rope> Call(size_t shard, const char* method, const Rope& request,
                            const CallOptions& options);
  // The reply of the only shard, or nothing if there are, or turn out to be, several.
  absl::StatusOr<std::optional<Rope>> CallOnly(const char* method, const Rope& request,
                                               const CallOptions& options);
  // Calls the shards at once. An error other than NOT_FOUND ends it.
  absl::StatusOr<Replies> AskEach(const char* method, const Requests& requests, Need need,
                                  const CallOptions& options);
  absl::StatusOr<Replies> Ask(const char* method, const Rope& request, Need need,
                              const CallOptions& options);
  // Returns once every shard has answered a call that changes nothing.
  absl::Status AwaitAll(const CallOptions& options);
  // For a change on all shards. None begins until all are there, and one must find it.
  absl::Status Command(const char* method, const Rope& request, const CallOptions& options);

  template <typename Response>
  absl::StatusOr<std::map<size_t, Response>> Gather(const char* method,
                                                    const google::protobuf::MessageLite& request,
                                                    Need need, absl::Time deadline) {
    RR_ASSIGN_OR_RETURN(const Replies replies, Ask(method, Seal(request), need, {deadline}));
    return replies.Parse<Response>();
  }

 private:
  void Adopt(const std::vector<std::string>& addresses);

  const std::vector<std::string> given_;
  const ClientOptions options_;
  mutable Mutex mutex_;
  Connections connections_ ABSL_GUARDED_BY(mutex_);
  absl::Time refreshed_at_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
  Workers workers_;
};

// Whether a shard has refused a call because it lists more shards than the caller knows of.
bool HasGrown(const absl::Status& status);

// Requests for AskEach that go to these shards and no others.
Shards::Requests OnlyTo(std::map<size_t, Rope> requests);

}  // namespace replayring::client
