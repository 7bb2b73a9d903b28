#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

namespace replayring {

// Adds some bytes to a process-wide total for as long as it exists. The owner of every Buffer and
// of every received message has one, so whoever keeps such bytes alive is counted without asking.
class Metered {
 public:
  enum class Kind : uint8_t {
    kBuffer,
    // Memory that gRPC allocated, and that also counts against its own quota.
    kMessage,
  };

  static size_t Total(Kind kind);

  Metered() = default;
  Metered(Kind kind, size_t bytes);
  Metered(Metered&& other) noexcept : kind_(other.kind_), bytes_(std::exchange(other.bytes_, 0)) {}
  Metered& operator=(Metered&& other) noexcept {
    std::swap(kind_, other.kind_);
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~Metered();

 private:
  Kind kind_ = Kind::kBuffer;
  size_t bytes_ = 0;
};

}  // namespace replayring
