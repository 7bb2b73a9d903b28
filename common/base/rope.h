#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>

#include "absl/container/inlined_vector.h"
#include "absl/strings/string_view.h"

namespace replayring {

// On its way out, a smaller piece is copied: that is cheaper than an iovec of its own.
inline constexpr size_t kMinSharedBytes = 4096;

// Bytes that do not change, kept alive by `owner`. With no owner they are borrowed.
struct Bytes {
  std::shared_ptr<const void> owner;
  const char* data = nullptr;
  size_t size = 0;

  static Bytes Own(std::string contents);
  absl::string_view view() const { return {data, size}; }
};

// New memory, not zeroed, to be filled and then frozen. It is metered until its last holder lets
// go.
class Buffer {
 public:
  explicit Buffer(size_t size);

  char* data() { return memory_.get(); }
  Bytes Freeze() &&;

 private:
  std::shared_ptr<char[]> memory_;
  size_t size_;
};

// A sequence of bytes in pieces, which are shared and never copied unless asked. It is how a
// tensor points into ring blocks or into gRPC's buffers.
class Rope {
 public:
  Rope() = default;
  Rope(Bytes bytes) { Append(std::move(bytes)); }  // NOLINT(google-explicit-constructor)

  size_t size() const { return ends_.empty() ? 0 : ends_.back(); }
  std::span<const Bytes> pieces() const { return {pieces_.data(), pieces_.size()}; }

  void Reserve(size_t pieces);
  void Append(Bytes bytes);
  void Append(const Rope& rope);

  // The range must lie within the rope.
  Rope Slice(size_t offset, size_t size) const;
  void CopyTo(size_t offset, size_t size, char* out) const;
  // All of it. This is quicker where the pieces are many, and are not in the cache. A piece may be
  // in its place already.
  void CopyTo(char* out) const;

  Bytes Copy() const;
  // Its bytes `count` times over, in pieces that share a little memory.
  Rope Repeated(size_t count) const;
  // The same, with the borrowed pieces copied.
  Rope Owned() const;
  // One piece at a multiple of `alignment`, copied only if it is not that already.
  Bytes Flatten(size_t alignment = 1) const;

 private:
  template <typename Visitor>
  void VisitRange(size_t offset, size_t size, Visitor visit) const;

  absl::InlinedVector<Bytes, 1> pieces_;
  absl::InlinedVector<size_t, 1> ends_;
};

}  // namespace replayring
