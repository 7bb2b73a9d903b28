#include "server/cli/record_keys.h"

#include <algorithm>
#include <map>

#include "absl/functional/function_ref.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "client/cpp/table.h"
#include "common/base/limits.h"
#include "common/wire/codec.h"
#include "server/cli/default_values.h"
#include "server/cli/json.h"
#include "server/cli/option_values.h"
#include "server/schema/option_text.h"

namespace replayring {
namespace {

using LeafReader = absl::FunctionRef<absl::Status(const Key&, const YAML::Node&)>;

// `budget` counts the entries down, since a YAML alias can contain itself.
absl::Status ReadLeavesBelow(const YAML::Node& node, const Key& parent, size_t& budget,
                             LeafReader read) {
  RR_ASSIGN_OR_RETURN(const std::vector<YamlEntry> entries,
                      EntriesOf(node, "the keys of a record", /*takes_lists=*/true));
  for (const YamlEntry& entry : entries) {
    const absl::StatusOr<Key> names = ScalarsOf(entry.key);
    RR_RETURN_IF_ERROR(AtLine(entry.key, names.status()));
    Key key = parent;
    key.insert(key.end(), names->begin(), names->end());
    RR_RETURN_IF_ERROR(AtLine(entry.key, CheckKey(key)));
    if (budget-- == 0)
      return AtLine(entry.key, Error(Reason::kTooLarge, "the limit is ", kMaxLeaves, " keys"));
    RR_RETURN_IF_ERROR(entry.value.IsMap() ? ReadLeavesBelow(entry.value, key, budget, read)
                                           : AtLine(entry.key, WithContext(read(key, entry.value),
                                                                           "key " + KeyName(key))));
  }
  return absl::OkStatus();
}

// Calls `read` with each key of nested mappings, and its value.
absl::Status ReadLeaves(const YAML::Node& node, LeafReader read) {
  size_t budget = 2 * kMaxLeaves;
  return ReadLeavesBelow(node, {}, budget, read);
}

std::string WriteLeaves(const char* name, const std::map<Key, std::string>& leaves) {
  std::string text = leaves.empty() ? "" : absl::StrCat("  ", name, ":\n");
  // A node that has a value cannot also have children, so keys below it are written as lists.
  std::string listed;
  Key open;
  for (const auto& [key, value] : leaves) {
    if (!open.empty() && std::ranges::mismatch(open, key).in1 == open.end()) {
      absl::StrAppend(&listed, "    ", WriteKey(EncodeKey(key)), ": ", value, "\n");
      continue;
    }
    for (size_t depth = std::ranges::mismatch(open, key).in2 - key.begin(); depth < key.size();
         ++depth) {
      absl::StrAppend(&text, std::string(4 + 2 * depth, ' '), JsonString(key[depth]),
                      depth + 1 < key.size() ? ":\n" : ": ");
    }
    absl::StrAppend(&text, value, "\n");
    open = key;
  }
  return text + listed;
}

// Quoted only if YAML would misread it, or a terminal obey it.
std::string YamlText(const std::string& text) {
  const auto is_plain = [](char letter) {
    return absl::ascii_isprint(letter) && letter != '#' && letter != ':';
  };
  return std::ranges::all_of(text, is_plain) ? text : JsonString(text);
}

absl::Status ReadTwin(const YAML::Node& value, v1::TableOptions::NextOf& entry) {
  if (IsPlainWord(value, "true")) return absl::OkStatus();
  if (value.IsNull() || IsPlainWord(value, "false"))
    return absl::InvalidArgumentError("expected the key whose next value it holds, or true");
  RR_ASSIGN_OR_RETURN(*entry.mutable_of(), ReadKey(value));
  return absl::OkStatus();
}

absl::Status ReadStacking(const YAML::Node& value, v1::TableOptions::FrameStack& entry) {
  constexpr absl::string_view kForms = "a number of frames such as 4, or [4, -1] with an axis";
  const absl::StatusOr<std::vector<std::string>> texts = ScalarsOf(value);
  if (!texts.ok() || texts->empty() || texts->size() > 2)
    return absl::InvalidArgumentError(absl::StrCat("expected ", kForms));
  int64_t count = 0;
  int64_t axis = 0;
  if (!absl::SimpleAtoi(texts->front(), &count) || count < 1)
    return Expected(kForms, texts->front());
  if (texts->size() == 2 && !absl::SimpleAtoi(texts->back(), &axis))
    return Expected("an axis such as 0 or -1", texts->back());
  entry.set_count(count);
  entry.set_axis(axis);
  return absl::OkStatus();
}

absl::Status NotAMapping(const YamlEntry& setting, const char* forms) {
  return AtLine(setting.key,
                absl::InvalidArgumentError(absl::StrCat(setting.name, ": expected ", forms)));
}

}  // namespace

absl::Status ReadSchema(const YAML::Node& node, v1::CreateTableRequest& request) {
  return ReadLeaves(node, [&](const Key& key, const YAML::Node& type) -> absl::Status {
    v1::Layout::Leaf& leaf = *request.mutable_schema()->add_leaves();
    *leaf.mutable_key() = EncodeKey(key);
    RR_ASSIGN_OR_RETURN(*leaf.mutable_tensor(), ParseType(type.Scalar()));
    if (leaf.tensor().has_ragged()) client::AddRagged(key, *request.mutable_options());
    return absl::OkStatus();
  });
}

absl::Status ReadCompression(const YAML::Node& node, v1::TableOptions& options) {
  return ReadLeaves(node, [&](const Key& key, const YAML::Node& value) {
    const std::string& name = value.Scalar();
    v1::Codec codec{};
    if (!v1::Codec_Parse("CODEC_" + absl::AsciiStrToUpper(name), &codec))
      return Expected("lz4 or zstd", name);
    v1::TableOptions::Compression& entry = *options.add_compression();
    *entry.mutable_key() = EncodeKey(key);
    entry.set_codec(codec);
    return absl::OkStatus();
  });
}

absl::Status ReadDefaults(const YAML::Node& node, v1::TableOptions& options) {
  size_t room = kMaxDefaultsBytes;
  return ReadLeaves(node, [&](const Key& key, const YAML::Node& text) -> absl::Status {
    RR_ASSIGN_OR_RETURN(v1::TableOptions::Default entry, ParseDefault(text.Scalar(), room));
    room -= entry.value().size();
    *entry.mutable_key() = EncodeKey(key);
    *options.add_defaults() = std::move(entry);
    return absl::OkStatus();
  });
}

absl::Status ReadNextOf(const YamlEntry& setting, v1::TableOptions& options) {
  if (!setting.value.IsMap() && !setting.value.IsNull()) {
    const absl::StatusOr<bool> pairs_all = ParseBool(setting.value.Scalar());
    if (!pairs_all.ok()) return NotAMapping(setting, "true, or a mapping such as {next_obs: obs}");
    if (*pairs_all) *options.add_next_of()->mutable_key() = EncodeKey({"next"});
    return absl::OkStatus();
  }
  return ReadLeaves(setting.value, [&](const Key& key, const YAML::Node& value) {
    v1::TableOptions::NextOf& entry = *options.add_next_of();
    *entry.mutable_key() = EncodeKey(key);
    return ReadTwin(value, entry);
  });
}

absl::Status ReadFrameStack(const YamlEntry& setting, v1::TableOptions& options) {
  if (!setting.value.IsMap() && !setting.value.IsNull())
    return NotAMapping(setting, "a mapping such as {obs: 4}, or {obs: [4, -1]} with an axis");
  return ReadLeaves(setting.value, [&](const Key& key, const YAML::Node& value) {
    v1::TableOptions::FrameStack& entry = *options.add_frame_stack();
    *entry.mutable_key() = EncodeKey(key);
    return ReadStacking(value, entry);
  });
}

std::string WriteSchema(const v1::Layout& schema) {
  std::map<Key, std::string> types;
  for (const v1::Layout::Leaf& leaf : schema.leaves())
    types[DecodeKey(leaf.key())] = WriteType(leaf.tensor());
  return WriteLeaves("schema", types);
}

std::string WriteCompression(const v1::TableOptions& options) {
  std::map<Key, std::string> codecs;
  for (const v1::TableOptions::Compression& entry : options.compression()) {
    codecs[DecodeKey(entry.key())] = CodecName(entry.codec());
  }
  return WriteLeaves("compression", codecs);
}

std::string WriteDefaults(const v1::TableOptions& options) {
  std::map<Key, std::string> values;
  for (const v1::TableOptions::Default& entry : options.defaults()) {
    values[DecodeKey(entry.key())] = YamlText(WriteDefault(entry));
  }
  return WriteLeaves("defaults", values);
}

std::string WriteNextOf(const v1::TableOptions& options) {
  std::map<Key, std::string> twins;
  for (const v1::TableOptions::NextOf& entry : options.next_of()) {
    twins[DecodeKey(entry.key())] = entry.of().path().empty() ? "true" : WriteKey(entry.of());
  }
  const bool pairs_all = twins == std::map<Key, std::string>{{Key{"next"}, "true"}};
  return pairs_all ? "  next_of: true\n" : WriteLeaves("next_of", twins);
}

std::string WriteFrameStack(const v1::TableOptions& options) {
  std::map<Key, std::string> stacks;
  for (const v1::TableOptions::FrameStack& entry : options.frame_stack()) {
    stacks[DecodeKey(entry.key())] =
        entry.axis() == 0 ? absl::StrCat(entry.count())
                          : absl::StrCat("[", entry.count(), ", ", entry.axis(), "]");
  }
  return WriteLeaves("frame_stack", stacks);
}

}  // namespace replayring
