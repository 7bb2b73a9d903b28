#include "common/wire/grpc_bytes.h"

#include <memory>
#include <span>
#include <vector>

#include "common/base/metered.h"
#include "common/base/scattered_copier.h"

namespace replayring {
namespace {

// gRPC may still hold a slice after a call has failed, so borrowed bytes are always copied.
bool IsShared(const Bytes& piece) {
  return piece.size >= kMinSharedBytes && piece.owner != nullptr;
}

grpc::Slice Share(const Bytes& piece) {
  using Owner = std::shared_ptr<const void>;
  const auto release = [](void* owner) { delete static_cast<Owner*>(owner); };
  return {const_cast<char*>(piece.data), piece.size, release, new Owner(piece.owner)};
}

grpc::Slice CopyTogether(std::span<const Bytes> pieces, size_t size) {
  Buffer buffer(size);
  ScatteredCopier copier;
  for (char* out = buffer.data(); const Bytes& piece : pieces) {
    copier.Add(out, piece.data, piece.size);
    out += piece.size;
  }
  copier.Finish();
  return Share(std::move(buffer).Freeze());
}

struct ReceivedMessage {
  // It lets go last. Freeing a slice can call into gRPC, for which only a ByteBuffer prepares a
  // thread that is not one of gRPC's.
  grpc::ByteBuffer whole;
  std::vector<grpc::Slice> slices;
  Metered metered;
};

}  // namespace

grpc::ByteBuffer ToByteBuffer(const Rope& rope) {
  std::vector<grpc::Slice> slices;
  for (std::span<const Bytes> rest = rope.pieces(); !rest.empty();) {
    size_t small = 0;
    size_t size = 0;
    while (small < rest.size() && !IsShared(rest[small])) size += rest[small++].size;
    slices.push_back(small > 0 ? CopyTogether(rest.first(small), size) : Share(rest.front()));
    rest = rest.subspan(small > 0 ? small : 1);
  }
  // A buffer with no slice at all would count as no message.
  if (slices.empty()) slices.emplace_back();
  return {slices.data(), slices.size()};
}

Rope ToRope(const grpc::ByteBuffer& buffer) {
  const auto message = std::make_shared<ReceivedMessage>();
  message->whole = buffer;
  Rope rope;
  if (!buffer.Dump(&message->slices).ok()) return rope;
  message->metered = Metered(Metered::Kind::kMessage, buffer.Length());
  for (const grpc::Slice& slice : message->slices) {
    rope.Append(Bytes{message, reinterpret_cast<const char*>(slice.begin()), slice.size()});
  }
  return rope;
}

}  // namespace replayring
