#pragma once

// Joins gRPC's callbacks to the threads that serve the gateway's calls.

#include <memory>
#include <optional>
#include <utility>

#include "common/wire/grpc_bytes.h"
#include "server/gateway/write_relay.h"
#include "server/transport/write_reactor.h"

namespace replayring::gateway {

// Fires its canceller when the caller gives up, and deletes itself when gRPC is done with it.
template <typename Base>
class Reactor : public Base {
 public:
  void OnCancel() override { canceller->Cancel(); }
  void OnDone() override { delete this; }

  const std::shared_ptr<client::Canceller> canceller = std::make_shared<client::Canceller>();
};

// Lets ordinary threads read and write the messages of a Write call.
class BlockingWriteReactor final : public Reactor<BytesReactor>, public WriterSide {
 public:
  std::optional<Rope> Read() override {
    StartRead(&incoming_);
    const MutexLock lock(mutex_);
    while (!was_read_ && !is_stopped_) changed_.Wait(mutex_);
    if (is_stopped_ || !*std::exchange(was_read_, std::nullopt)) return std::nullopt;
    const Rope message = ToRope(incoming_);
    incoming_.Clear();
    return message;
  }
  void StopReading() override {
    const MutexLock lock(mutex_);
    is_stopped_ = true;
    changed_.NotifyAll();
  }
  bool Write(const Rope& message) override {
    const grpc::ByteBuffer outgoing = ToByteBuffer(message);
    StartWrite(&outgoing);
    const MutexLock lock(mutex_);
    while (!was_written_) changed_.Wait(mutex_);
    return *std::exchange(was_written_, std::nullopt);
  }

  void OnReadDone(bool ok) override {
    const MutexLock lock(mutex_);
    was_read_ = ok;
    changed_.NotifyAll();
  }
  void OnWriteDone(bool ok) override {
    const MutexLock lock(mutex_);
    was_written_ = ok;
    changed_.NotifyAll();
  }

 private:
  grpc::ByteBuffer incoming_;
  Mutex mutex_;
  CondVar changed_;
  std::optional<bool> was_read_ ABSL_GUARDED_BY(mutex_);
  std::optional<bool> was_written_ ABSL_GUARDED_BY(mutex_);
  bool is_stopped_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace replayring::gateway
