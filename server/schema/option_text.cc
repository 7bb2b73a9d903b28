#include "server/schema/option_text.h"

#include <google/protobuf/reflection.h>
#include <google/protobuf/text_format.h>
#include <xxhash.h>

#include <set>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/wire/codec.h"
#include "server/schema/options.h"

namespace replayring {
namespace {

std::string DescribeDefault(const v1::TableOptions::Default& entry) {
  const absl::StatusOr<Tensor> value = ValueOf(entry);
  if (!value.ok()) return value.status().ToString();
  const std::string& bytes = entry.value();
  const bool is_number = value->num_elements() == 1 && KindOf(value->dtype()) <= DTypeKind::kFloat;
  return absl::StrCat(
      KeyName(DecodeKey(entry.key())), ": ", TypeName(value->dtype(), value->shape()),
      is_number ? absl::StrFormat(" = %.20Lg", Scalar::Load(value->dtype(), bytes.data()).real())
                : absl::StrFormat(" with the hash %x", XXH3_64bits(bytes.data(), bytes.size())));
}

template <typename Entries, typename Describe>
std::string DescribeMap(const Entries& entries, Describe describe) {
  const auto write = [&](std::string* out, const auto& entry) {
    absl::StrAppend(out, KeyName(DecodeKey(entry.key())), ": ", describe(entry));
  };
  return absl::StrCat("{", absl::StrJoin(entries, ", ", write), "}");
}

}  // namespace

const char* CodecName(v1::Codec codec) { return codec == v1::CODEC_LZ4 ? "lz4" : "zstd"; }

std::string DescribeValue(const v1::TableOptions& options,
                          const google::protobuf::FieldDescriptor& field) {
  const google::protobuf::Reflection& reflection = *v1::TableOptions::GetReflection();
  if (field.number() == v1::TableOptions::kCompressionFieldNumber) {
    return DescribeMap(options.compression(),
                       [](const auto& entry) { return CodecName(entry.codec()); });
  }
  if (field.number() == v1::TableOptions::kNextOfFieldNumber) {
    return DescribeMap(options.next_of(), [](const auto& entry) {
      return entry.of().path().empty() ? "the keys like its own" : KeyName(DecodeKey(entry.of()));
    });
  }
  if (field.number() == v1::TableOptions::kFrameStackFieldNumber) {
    return DescribeMap(options.frame_stack(), [](const auto& entry) {
      return absl::StrCat(entry.count(), " along axis ", entry.axis());
    });
  }
  if (field.number() == v1::TableOptions::kDefaultsFieldNumber) {
    // The order in which they were added makes no difference.
    std::set<std::string> sorted;
    for (const auto& entry : options.defaults()) sorted.insert(DescribeDefault(entry));
    return absl::StrCat("{", absl::StrJoin(sorted, ", "), "}");
  }
  if (field.is_repeated()) {
    std::vector<Key> keys;
    for (const v1::Key& key : reflection.GetRepeatedFieldRef<v1::Key>(options, &field)) {
      keys.push_back(DecodeKey(key));
    }
    return absl::StrCat(
        "[",
        absl::StrJoin(keys, ", ", [](std::string* out, const Key& key) { *out += KeyName(key); }),
        "]");
  }
  if (field.has_presence() && !reflection.HasField(options, &field)) return "unset";
  if (field.message_type() != nullptr) {
    const Key key = DecodeKey(static_cast<const v1::Key&>(reflection.GetMessage(options, &field)));
    return key.empty() ? "off" : KeyName(key);
  }
  std::string text;
  google::protobuf::TextFormat::PrintFieldValueToString(options, &field, -1, &text);
  return field.enum_type() != nullptr ? absl::AsciiStrToLower(text.substr(text.rfind('_') + 1))
                                      : text;
}

std::string DescribeDifferences(const v1::TableOptions& actual, const v1::TableOptions& wanted) {
  std::vector<std::string> differences;
  const google::protobuf::Descriptor& type = *v1::TableOptions::descriptor();
  for (int i = 0; i < type.field_count(); ++i) {
    const std::string has = DescribeValue(actual, *type.field(i));
    const std::string wants = DescribeValue(wanted, *type.field(i));
    if (has != wants) {
      differences.push_back(absl::StrCat(type.field(i)->name(), " is ", has, ", not ", wants));
    }
  }
  return absl::StrJoin(differences, "; ");
}

}  // namespace replayring
