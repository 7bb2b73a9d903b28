#include "common/wire/envelope.h"

#include <google/protobuf/io/coded_stream.h>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <utility>

#include "common/base/errors.h"
#include "common/base/limits.h"

namespace replayring {
namespace {

using google::protobuf::io::CodedInputStream;
using google::protobuf::io::CodedOutputStream;

enum WireType : uint8_t { kVarint = 0, kFixed64 = 1, kLengthDelimited = 2, kFixed32 = 5 };

constexpr uint8_t kPaddingTag = 14 << 3 | kLengthDelimited;
constexpr uint8_t kDataTag = 15 << 3 | kLengthDelimited;
constexpr size_t kMaxVarintBytes = 10;

// A top-level field: its tag and length, then `body` more bytes.
struct WireField {
  uint32_t tag;
  size_t prefix;
  uint64_t body;
};

std::optional<WireField> ReadField(const Rope& message, size_t offset) {
  uint8_t start[2 * kMaxVarintBytes];
  const size_t left = message.size() - offset;
  const size_t available = std::min(sizeof(start), left);
  message.CopyTo(offset, available, reinterpret_cast<char*>(start));
  CodedInputStream input(start, static_cast<int>(available));

  WireField field{.tag = input.ReadTag(), .prefix = 0, .body = 0};
  uint64_t ignored = 0;
  const uint32_t type = field.tag & 7;
  if (type == kFixed64 || type == kFixed32) {
    field.body = type == kFixed64 ? 8 : 4;
  } else if ((type != kVarint && type != kLengthDelimited) || field.tag == 0 ||
             !input.ReadVarint64(type == kVarint ? &ignored : &field.body)) {
    return std::nullopt;
  }
  field.prefix = input.CurrentPosition();
  if (field.body > left - field.prefix) return std::nullopt;
  return field;
}

absl::Status Malformed(const google::protobuf::MessageLite& header) {
  return Error(Reason::kBadRequest, "the message is not a valid ", header.GetTypeName());
}

}  // namespace

Bytes PaddingAfter(size_t offset) {
  static constexpr char kZeros[kDataAlignment] = {};
  return {nullptr, kZeros, (kDataAlignment - offset % kDataAlignment) % kDataAlignment};
}

Rope Seal(const google::protobuf::MessageLite& header, const Rope& data, std::string front) {
  // It fails only past 2 GiB, which is beyond the limit of any message.
  std::ignore = header.AppendToString(&front);
  if (data.size() > 0) {
    uint8_t length[kMaxVarintBytes];
    uint8_t* length_end = CodedOutputStream::WriteVarint64ToArray(data.size(), length);
    constexpr size_t kTagsAndPaddingLength = 3;
    const Bytes padding =
        PaddingAfter(front.size() + kTagsAndPaddingLength + (length_end - length));
    front += {kPaddingTag, static_cast<char>(padding.size)};
    front.append(padding.data, padding.size);
    front += kDataTag;
    front.append(length, length_end);
  }
  Rope message = Bytes::Own(std::move(front));
  message.Append(data);
  return message;
}

absl::StatusOr<Rope> Unseal(const Rope& message, google::protobuf::MessageLite& header) {
  std::string fields;
  Rope data;
  for (size_t offset = 0; offset < message.size();) {
    const std::optional<WireField> field = ReadField(message, offset);
    if (!field) return Malformed(header);
    const size_t size = field->prefix + field->body;
    if (field->tag == kDataTag) {
      data = message.Slice(offset + field->prefix, field->body);
    } else if (field->tag != kPaddingTag) {
      if (fields.size() + size > kMaxHeaderBytes) {
        return Error(Reason::kTooLarge, "the message has more than ", kMaxHeaderBytes,
                     " bytes besides its data");
      }
      fields.resize(fields.size() + size);
      message.CopyTo(offset, size, fields.data() + fields.size() - size);
    }
    offset += size;
  }
  if (!header.ParseFromString(fields)) return Malformed(header);
  return data;
}

}  // namespace replayring
