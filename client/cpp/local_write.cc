#include "client/cpp/local_write.h"

#include <algorithm>
#include <utility>

#include "common/wire/envelope.h"

namespace replayring::client {
namespace {

// Room for the daemon to read one usual chunk while the next ones are put in.
constexpr size_t kRingBytes = size_t{4} << 20;

}  // namespace

LocalWrite::LocalWrite(std::unique_ptr<LocalStream> stream, CallTerms terms,
                       std::function<void()> on_no_buffer)
    : stream_(std::move(stream)),
      terms_(std::move(terms)),
      watch_(*stream_, terms_.canceller),
      on_no_buffer_(std::move(on_no_buffer)) {}

bool LocalWrite::Send(const Rope& message) {
  if (message.size() <= kMaxInlineRequestBytes) return stream_->Send("Write", message, terms_).ok();
  v1::WriteRequest request;
  const bool is_chunk = Unseal(message, request).ok() && request.has_chunk();
  const std::optional<LentRequest> lent =
      is_chunk ? PutChunk(message, request.chunk().sequence()) : PutOther(message);
  return lent && stream_->Send("Write", *lent, terms_).ok();
}

std::unique_ptr<LentBuffer> LocalWrite::Lend(size_t size) {
  auto buffer =
      LentBuffer::Make(size, LentBuffer::Use::kRequests, stream_->invitation()->buffers());
  if (buffer == nullptr) {
    on_no_buffer_();
    StopSending();
  }
  return buffer;
}

std::optional<LentRequest> LocalWrite::PutOther(const Rope& message) {
  std::unique_ptr<LentBuffer> buffer = Lend(message.size());
  if (buffer == nullptr) return std::nullopt;
  return others_.emplace_back(std::move(buffer))->Put(message, 0);
}

std::optional<LentRequest> LocalWrite::PutChunk(const Rope& message, uint64_t sequence) {
  const size_t size = message.size();
  const std::optional<size_t> offset = AwaitPlace(size);
  if (!offset) return std::nullopt;
  if (ring_ == nullptr || ring_->size() < size) {
    ring_ = Lend(std::max(kRingBytes, size + size / 8));
    if (ring_ == nullptr) return std::nullopt;
  }
  {
    const MutexLock lock(mutex_);
    places_.push_back({sequence, *offset, *offset + size});
  }
  return ring_->Put(message, *offset);
}

std::optional<size_t> LocalWrite::AwaitPlace(size_t size) {
  const MutexLock lock(mutex_);
  for (; !is_over_; freed_.Wait(mutex_)) {
    if (places_.empty()) return 0;
    const size_t first = places_.front().offset;
    const size_t end = places_.back().end;
    const bool has_wrapped = end <= first;
    // The front comes first, since memory that was used a moment ago is still in the cache.
    if (!has_wrapped && size <= first) return 0;
    if (end + size <= (has_wrapped ? first : ring_->size())) return end;
  }
  return std::nullopt;
}

std::optional<Rope> LocalWrite::Receive() {
  LocalStream::Reply reply = stream_->Receive(terms_);
  const MutexLock lock(mutex_);
  freed_.NotifyOne();
  if (reply.is_last || !reply.message.ok()) {
    stream_->Break();
    is_over_ = true;
    outcome_ = reply.message.status();
    return std::nullopt;
  }
  if (v1::WriteResponse response; !places_.empty() && Unseal(*reply.message, response).ok()) {
    while (!places_.empty() && places_.front().sequence <= response.accepted()) places_.pop_front();
  }
  return *std::move(reply.message);
}

}  // namespace replayring::client
