#pragma once

#include <string>

#include "absl/time/clock.h"
#include "client/cpp/connection.h"
#include "client/cpp/reply_buffers.h"
#include "client/cpp/timeout.h"
#include "client/cpp/update_queue.h"

namespace replayring::client {

// What a Client shares with its tables and writers.
struct Session {
  Session(const std::string& address, const std::string& token, absl::Duration timeout)
      : connection(address, token), timeout(timeout) {}

  absl::Time DeadlineOf(Timeout given) const { return absl::Now() + given.value_or(timeout); }

  // For the RPCs without tensors.
  template <typename Response>
  absl::StatusOr<Response> Call(const char* method, const google::protobuf::MessageLite& request,
                                Timeout given = {}) {
    Response response;
    RR_RETURN_IF_ERROR(
        connection.Call(method, Seal(request), response, {DeadlineOf(given)}).status());
    return response;
  }

  Connection connection;
  const absl::Duration timeout;
  ReplyBuffers buffers;
  // Last, so that its thread ends before the connection does.
  UpdateQueue updates;
};

}  // namespace replayring::client
