#pragma once

// Every file is a sequence of frames: a prefix of 40 bytes, a protobuf header, and data.

#include <google/protobuf/message_lite.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "server/persistence/folder.h"

namespace replayring {

// Writes frames to the end of a file. After a failure it must not be used again.
class FrameWriter {
 public:
  // Keeps the first `keep` bytes of the file.
  static absl::StatusOr<FrameWriter> Open(Folder& folder, const std::string& name,
                                          uint64_t keep = 0);

  // Gathers bytes for the next Write or Sync, and keeps `data` alive until then.
  void Add(const google::protobuf::MessageLite& header, const Rope& data);
  void AddPlain(const std::string& text);
  absl::Status Write();
  absl::Status Sync();

  uint64_t size() const { return size_; }
  uint64_t synced() const { return synced_; }
  size_t unwritten() const { return unwritten_.size(); }

 private:
  FrameWriter(std::unique_ptr<WritableFile> file, const std::string& name, uint64_t size);

  std::unique_ptr<WritableFile> file_;
  uint64_t seed_;
  uint64_t size_;
  uint64_t synced_;
  Rope unwritten_;
};

struct Frame {
  uint64_t offset;
  uint64_t end;
  // This much of the file had been synced when the frame was written.
  uint64_t synced;
  Bytes header;
  Bytes data;
};

class FrameReader {
 public:
  static absl::StatusOr<FrameReader> Open(Folder& folder, const std::string& name, uint64_t size);

  // Nothing if no whole and undamaged frame starts there.
  absl::StatusOr<std::optional<Frame>> At(uint64_t offset);
  // The first such frame from `offset` on.
  absl::StatusOr<std::optional<Frame>> From(uint64_t offset);
  // The range must lie within the file.
  absl::StatusOr<Bytes> Read(uint64_t offset, size_t size);

 private:
  FrameReader(std::unique_ptr<ReadableFile> file, const std::string& name, uint64_t size);

  std::unique_ptr<ReadableFile> file_;
  uint64_t seed_;
  uint64_t size_;
  // The part of the file that was read last. Its memory is used again if no frame still holds it.
  std::shared_ptr<Buffer> window_;
  size_t window_capacity_ = 0;
  uint64_t window_offset_ = 0;
  size_t window_size_ = 0;
};

}  // namespace replayring
