#include "server/cli/option_values.h"

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "common/base/limits.h"
#include "common/base/units.h"
#include "common/wire/codec.h"
#include "server/cli/json.h"
#include "server/schema/option_text.h"

namespace replayring {
namespace {

using google::protobuf::FieldDescriptor;

absl::StatusOr<int64_t> ParseCount(const std::string& text) {
  const absl::StatusOr<int64_t> count = ParseSize(text);
  return count.ok() ? count
                    : Expected("a whole number that is not negative, such as 1_000_000", text);
}

absl::Status SetScalar(const FieldDescriptor& field, const std::string& text,
                       v1::TableOptions& options) {
  const google::protobuf::Reflection& access = *v1::TableOptions::GetReflection();
  const std::string digits = absl::StrReplaceAll(text, {{"_", ""}});
  if (field.type() == FieldDescriptor::TYPE_BOOL) {
    RR_ASSIGN_OR_RETURN(const bool value, ParseBool(text));
    access.SetBool(&options, &field, value);
  } else if (field.type() == FieldDescriptor::TYPE_INT64) {
    RR_ASSIGN_OR_RETURN(const int64_t value,
                        field.name() == "max_bytes" ? ParseSize(text) : ParseCount(text));
    access.SetInt64(&options, &field, value);
  } else if (uint64_t seed = 0; field.type() == FieldDescriptor::TYPE_UINT64) {
    if (!absl::SimpleAtoi(digits, &seed)) {
      RR_ASSIGN_OR_RETURN(seed, ParseCount(text));
    }
    access.SetUInt64(&options, &field, seed);
  } else if (double value = 0; field.type() == FieldDescriptor::TYPE_DOUBLE) {
    if (!absl::SimpleAtod(digits, &value)) {
      if (field.name() != "lease") return Expected("a number such as 0.5", text);
      RR_ASSIGN_OR_RETURN(const absl::Duration time, ParseDuration(text));
      value = absl::ToDoubleSeconds(time);
    }
    access.SetDouble(&options, &field, value);
  } else if (field.number() == v1::TableOptions::kAfterFieldNumber) {
    RR_RETURN_IF_ERROR(CheckName("view name", text));
    options.set_after(text);
  } else if (field.number() == v1::TableOptions::kWhenFullFieldNumber) {
    const std::string policy = absl::AsciiStrToLower(text);
    if (policy != "block" && policy != "evict") return Expected("block or evict", text);
    options.set_when_full(policy == "block" ? v1::WHEN_FULL_BLOCK : v1::WHEN_FULL_UNSPECIFIED);
  } else {
    v1::Fallback fallback{};
    if (!v1::Fallback_Parse("FALLBACK_" + absl::AsciiStrToUpper(text), &fallback)) {
      return Expected("trajectory, window, priority, epoch or none", text);
    }
    options.set_fallback(fallback);
  }
  return absl::OkStatus();
}

// A span of `true` depends on slice_len, which must have been read before it.
absl::Status SetSpan(const YAML::Node& node, v1::TableOptions& options) {
  RR_ASSIGN_OR_RETURN(const std::vector<std::string> sides, ScalarsOf(node));
  if (sides.empty() || sides.size() > 2)
    return absl::InvalidArgumentError("expected one value or two");
  const auto width = [&](const std::string& text) -> absl::StatusOr<int64_t> {
    const absl::StatusOr<bool> is_widest = ParseBool(text);
    if (!is_widest.ok()) return ParseCount(text);
    return *is_widest ? (options.has_slice_len() ? options.slice_len() - 1 : 1) : 0;
  };
  RR_ASSIGN_OR_RETURN(const int64_t left, width(sides.front()));
  RR_ASSIGN_OR_RETURN(const int64_t right, width(sides.back()));
  options.set_span_left(left);
  options.set_span_right(right);
  return absl::OkStatus();
}

absl::Status SetKeys(const FieldDescriptor& field, const YAML::Node& list,
                     v1::TableOptions& options) {
  if (!list.IsSequence() || list.size() > kMaxLeaves)
    return absl::InvalidArgumentError("expected a list of keys, such as [a, [next, b]]");
  for (const YAML::Node& node : list) {
    RR_ASSIGN_OR_RETURN(const v1::Key key, ReadKey(node));
    v1::TableOptions::GetReflection()->AddMessage(&options, &field)->CopyFrom(key);
  }
  return absl::OkStatus();
}

std::string WriteKeys(const google::protobuf::RepeatedPtrField<v1::Key>& keys) {
  const auto write = [](std::string* out, const v1::Key& key) { *out += WriteKey(key); };
  return keys.empty() ? "" : absl::StrCat("[", absl::StrJoin(keys, ", ", write), "]");
}

// Helm drops a null on its way to the file, so `false` does the same. In quotes it is a key's name.
bool TurnsMarkOff(const YAML::Node& value) { return value.IsNull() || IsPlainWord(value, "false"); }

}  // namespace

absl::StatusOr<v1::Key> ReadKey(const YAML::Node& node) {
  RR_ASSIGN_OR_RETURN(const Key key, ScalarsOf(node));
  RR_RETURN_IF_ERROR(CheckKey(key));
  return EncodeKey(key);
}

std::string WriteKey(const v1::Key& key) {
  const auto quote = [](std::string* out, const std::string& part) { *out += JsonString(part); };
  return key.path().empty() ? "null"
                            : absl::StrCat("[", absl::StrJoin(key.path(), ", ", quote), "]");
}

absl::Status SetOption(const std::string& name, const YAML::Node& value,
                       v1::TableOptions& options) {
  const bool is_mark = name == "truncated_key" || name == "init_key";
  if (value.IsNull() && !is_mark) return absl::OkStatus();
  if (name == "span") return SetSpan(value, options);
  const FieldDescriptor& field = *v1::TableOptions::descriptor()->FindFieldByName(name);
  if (field.is_repeated()) return SetKeys(field, value, options);
  if (field.message_type() != nullptr) {
    RR_ASSIGN_OR_RETURN(const v1::Key key,
                        is_mark&& TurnsMarkOff(value) ? v1::Key() : ReadKey(value));
    v1::TableOptions::GetReflection()->MutableMessage(&options, &field)->CopyFrom(key);
    return absl::OkStatus();
  }
  RR_ASSIGN_OR_RETURN(const std::string text, ScalarOf(value));
  return SetScalar(field, text, options);
}

std::string WriteOption(const std::string& name, const v1::TableOptions& options) {
  if (name == "span" && options.span_left() + options.span_right() > 0) {
    return absl::StrCat("[", options.span_left(), ", ", options.span_right(), "]");
  }
  if (name == "end_keys") return WriteKeys(options.end_keys());
  if (name == "ragged") return WriteKeys(options.ragged());
  if (name == "json") return WriteKeys(options.json());
  if (name == "after") return options.has_after() ? JsonString(options.after()) : "";
  if (name == "when_full") return options.when_full() == v1::WHEN_FULL_BLOCK ? "block" : "";
  const google::protobuf::Reflection& access = *v1::TableOptions::GetReflection();
  const FieldDescriptor* field = v1::TableOptions::descriptor()->FindFieldByName(name);
  if (field == nullptr || field->is_repeated() || !access.HasField(options, field)) return "";
  if (field->message_type() == nullptr) return DescribeValue(options, *field);
  return WriteKey(static_cast<const v1::Key&>(access.GetMessage(options, field)));
}

}  // namespace replayring
