#pragma once

#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "client/cpp/call.h"
#include "client/cpp/options.h"

namespace grpc {
class Channel;
}  // namespace grpc

namespace replayring::client {

// The client's only contact with gRPC. The channel is made on first use, and again whenever a new
// one could do better. Thread-safe.
class GrpcChannel {
 public:
  GrpcChannel(std::string address, std::optional<TlsOptions> tls)
      : address_(std::move(address)), tls_(std::move(tls)) {}

  absl::StatusOr<Rope> Call(const char* method, const Rope& request, const CallTerms& terms);
  absl::StatusOr<std::unique_ptr<WriteCall>> StartWrite(const CallTerms& terms);

  // Sleeps, or if the channel is not connected, waits at most this long until it is.
  void Pause(absl::Duration duration);
  // The next call looks the name up and connects anew.
  void Reset();
  void ResetIfCertificatesChanged();

 private:
  absl::StatusOr<std::shared_ptr<grpc::Channel>> Open();

  const std::string address_;
  const std::optional<TlsOptions> tls_;
  Mutex mutex_;
  std::string pems_in_use_ ABSL_GUARDED_BY(mutex_);
  std::shared_ptr<grpc::Channel> channel_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace replayring::client
