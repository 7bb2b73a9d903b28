#include "server/persistence/frames.h"

// Lets the state of a hash live on the stack.
#define XXH_STATIC_LINKING_ONLY
#include <xxhash.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "common/base/errors.h"

namespace replayring {
namespace {

constexpr absl::string_view kMagic = "RRf1";
constexpr size_t kWindowBytes = size_t{256} << 10;

struct Prefix {
  char magic[4];
  uint32_t header_size;
  uint64_t data_size;
  uint64_t synced;
  uint64_t body_hash;
  uint64_t prefix_hash;

  // The seed ties a frame to its file and its offset, so that one inside a user's data is no frame.
  uint64_t Hash(uint64_t seed) const {
    return XXH3_64bits_withSeed(this, offsetof(Prefix, prefix_hash), seed);
  }
};
static_assert(sizeof(Prefix) == 40 && std::endian::native == std::endian::little);

uint64_t Hash(absl::string_view bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

uint64_t Hash(absl::string_view header, const Rope& data) {
  XXH3_state_t state;
  XXH3_64bits_reset(&state);
  XXH3_64bits_update(&state, header.data(), header.size());
  for (const Bytes& piece : data.pieces()) XXH3_64bits_update(&state, piece.data, piece.size);
  return XXH3_64bits_digest(&state);
}

// A file keeps its seed when its ending changes, as a checkpoint's does.
uint64_t SeedOf(const std::string& name) { return Hash(name.substr(0, name.find('.'))); }

}  // namespace

FrameWriter::FrameWriter(std::unique_ptr<WritableFile> file, const std::string& name, uint64_t size)
    : file_(std::move(file)), seed_(SeedOf(name)), size_(size), synced_(size) {}

absl::StatusOr<FrameWriter> FrameWriter::Open(Folder& folder, const std::string& name,
                                              uint64_t keep) {
  RR_ASSIGN_OR_RETURN(std::unique_ptr<WritableFile> file, folder.OpenToAppend(name, keep));
  return FrameWriter(std::move(file), name, keep);
}

void FrameWriter::Add(const google::protobuf::MessageLite& header, const Rope& data) {
  const std::string serialized = header.SerializeAsString();
  Prefix prefix{
      {}, static_cast<uint32_t>(serialized.size()), data.size(), synced_, Hash(serialized, data)};
  std::ranges::copy(kMagic, prefix.magic);
  prefix.prefix_hash = prefix.Hash(seed_ + size_);
  AddPlain(std::string(reinterpret_cast<const char*>(&prefix), sizeof(prefix)) + serialized);
  unwritten_.Append(data);
  size_ += data.size();
}

void FrameWriter::AddPlain(const std::string& text) {
  unwritten_.Append(Bytes::Own(text));
  size_ += text.size();
}

absl::Status FrameWriter::Write() {
  return unwritten_.size() > 0 ? file_->Append(std::exchange(unwritten_, {})) : absl::OkStatus();
}

absl::Status FrameWriter::Sync() {
  RR_RETURN_IF_ERROR(Write());
  RR_RETURN_IF_ERROR(file_->Sync());
  synced_ = size_;
  return absl::OkStatus();
}

FrameReader::FrameReader(std::unique_ptr<ReadableFile> file, const std::string& name, uint64_t size)
    : file_(std::move(file)), seed_(SeedOf(name)), size_(size) {}

absl::StatusOr<FrameReader> FrameReader::Open(Folder& folder, const std::string& name,
                                              uint64_t size) {
  RR_ASSIGN_OR_RETURN(std::unique_ptr<ReadableFile> file, folder.OpenToRead(name));
  return FrameReader(std::move(file), name, size);
}

absl::StatusOr<Bytes> FrameReader::Read(uint64_t offset, size_t size) {
  if (window_ == nullptr || offset < window_offset_ ||
      offset + size > window_offset_ + window_size_) {
    // After a large frame's body, only the next prefix is worth reading ahead.
    const size_t length =
        std::min<uint64_t>(std::max(size + sizeof(Prefix), kWindowBytes), size_ - offset);
    window_size_ = 0;
    // New memory for each frame would leave the heap full of holes, since what recovery builds
    // takes a corner of each one that is freed.
    if (window_.use_count() != 1 || length > window_capacity_) {
      window_ = nullptr;
      window_ = std::make_shared<Buffer>(window_capacity_ = length);
    }
    RR_RETURN_IF_ERROR(file_->Read(offset, length, window_->data()));
    window_offset_ = offset;
    window_size_ = length;
  }
  return Bytes{window_, window_->data() + (offset - window_offset_), size};
}

absl::StatusOr<std::optional<Frame>> FrameReader::At(uint64_t offset) {
  if (offset + sizeof(Prefix) > size_) return std::nullopt;
  Prefix prefix{};
  {
    RR_ASSIGN_OR_RETURN(const Bytes raw, Read(offset, sizeof(Prefix)));
    std::memcpy(&prefix, raw.data, sizeof(prefix));
  }
  const uint64_t start = offset + sizeof(Prefix);
  const uint64_t left = size_ - start;
  if (prefix.Hash(seed_ + offset) != prefix.prefix_hash || prefix.header_size > left ||
      prefix.data_size > left - prefix.header_size) {
    return std::nullopt;
  }
  RR_ASSIGN_OR_RETURN(const Bytes body, Read(start, prefix.header_size + prefix.data_size));
  if (Hash(body.view()) != prefix.body_hash) return std::nullopt;
  return Frame{offset,
               start + body.size,
               prefix.synced,
               {body.owner, body.data, prefix.header_size},
               {body.owner, body.data + prefix.header_size, prefix.data_size}};
}

absl::StatusOr<std::optional<Frame>> FrameReader::From(uint64_t offset) {
  while (offset + sizeof(Prefix) <= size_) {
    RR_ASSIGN_OR_RETURN(const Bytes bytes, Read(offset, std::min<uint64_t>(4096, size_ - offset)));
    const size_t found = bytes.view().find(kMagic);
    if (found == absl::string_view::npos) {
      offset += bytes.size - kMagic.size() + 1;
      continue;
    }
    RR_ASSIGN_OR_RETURN(std::optional<Frame> frame, At(offset + found));
    if (frame) return frame;
    offset += found + 1;
  }
  return std::nullopt;
}

}  // namespace replayring
