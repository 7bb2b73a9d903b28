#include "client/cpp/local_channel.h"

#include "absl/time/clock.h"
#include "client/cpp/local_write.h"
#include "client/cpp/reply.h"

namespace replayring::client {
namespace {

constexpr size_t kMaxIdleStreams = 16;
// A daemon can be replaced by one that has the channel without any call failing.
constexpr absl::Duration kTimeOverGrpc = absl::Minutes(1);

}  // namespace

absl::StatusOr<std::unique_ptr<LocalStream>> LocalChannel::Take(const CallTerms& terms) {
  {
    const MutexLock lock(mutex_);
    while (!idle_.empty()) {
      std::unique_ptr<LocalStream> stream = std::move(idle_.back());
      idle_.pop_back();
      if (!stream->HasEnded()) return stream;
    }
  }
  return Connect(terms);
}

void LocalChannel::GiveBack(std::unique_ptr<LocalStream> stream) {
  if (stream->HasEnded()) return;
  const MutexLock lock(mutex_);
  if (stream->invitation() == invitation_ && idle_.size() < kMaxIdleStreams)
    idle_.push_back(std::move(stream));
}

absl::StatusOr<std::unique_ptr<WriteCall>> LocalChannel::StartWrite(const CallTerms& terms) {
  {
    const MutexLock lock(mutex_);
    if (absl::Now() < writes_at_) return nullptr;
  }
  RR_ASSIGN_OR_RETURN(std::unique_ptr<LocalStream> stream, Connect(terms));
  if (stream == nullptr) return nullptr;
  return std::make_unique<LocalWrite>(std::move(stream), terms, [this] {
    const MutexLock lock(mutex_);
    writes_at_ = absl::Now() + kTimeOverGrpc;
  });
}

void LocalChannel::Forget() {
  const MutexLock lock(mutex_);
  invitation_ = nullptr;
  idle_.clear();
  asks_at_ = absl::InfinitePast();
}

absl::StatusOr<std::unique_ptr<LocalStream>> LocalChannel::Connect(const CallTerms& terms) {
  LocalStream::Invitation known;
  {
    const MutexLock lock(mutex_);
    if (absl::Now() < asks_at_) return nullptr;
    known = invitation_;
  }
  if (known != nullptr) {
    auto stream = LocalStream::Connect(address_, std::move(known), terms);
    if (!stream.ok() || *stream != nullptr) return stream;
  }
  return ConnectAnew(terms);
}

absl::StatusOr<std::unique_ptr<LocalStream>> LocalChannel::ConnectAnew(const CallTerms& terms) {
  const absl::StatusOr<Rope> reply = grpc_.Call("OpenLocalChannel", {}, terms);
  // The call itself will be refused alike, and its error should name it and not this one.
  if (ReasonOf(reply.status())) return nullptr;
  if (IsAbsence(reply.status()) || absl::IsCancelled(reply.status())) return reply.status();
  // Any other error is that of a daemon from before the channel, or of a proxy.
  const auto invitation = std::make_shared<v1::OpenLocalChannelResponse>();
  std::unique_ptr<LocalStream> stream;
  if (reply.ok() && ParseReply(*reply, *invitation).ok() && !invitation->socket().empty()) {
    RR_ASSIGN_OR_RETURN(stream, LocalStream::Connect(address_, invitation, terms));
  }
  const MutexLock lock(mutex_);
  invitation_ = stream != nullptr ? invitation : nullptr;
  asks_at_ = stream != nullptr ? absl::InfinitePast() : absl::Now() + kTimeOverGrpc;
  return stream;
}

}  // namespace replayring::client
