#include "common/tensor/key.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_join.h"
#include "common/base/errors.h"
#include "common/base/limits.h"
#include "common/base/utf8.h"

namespace replayring {

std::string KeyName(const Key& key) {
  const std::string parts = absl::StrJoin(
      key, ", ", [](std::string* out, const std::string& part) { *out += Quote(part); });
  return key.size() == 1 ? parts : absl::StrCat("(", parts, ")");
}

std::string KeyList(const std::vector<Key>& keys) {
  constexpr size_t kShown = 40;
  std::string list;
  for (size_t i = 0; i < std::min(keys.size(), kShown); ++i) {
    absl::StrAppend(&list, i == 0 ? "" : ", ", KeyName(keys[i]));
  }
  if (keys.size() > kShown) absl::StrAppend(&list, " and ", keys.size() - kShown, " more");
  return list;
}

bool StartsWith(const Key& key, const Key& prefix) {
  return key.size() >= prefix.size() && std::equal(prefix.begin(), prefix.end(), key.begin());
}

Key Sibling(Key key, std::string name) {
  key.back() = std::move(name);
  return key;
}

absl::Status CheckName(absl::string_view what, absl::string_view name) {
  if (name.empty()) return Error(Reason::kBadRequest, "a ", what, " must not be empty");
  if (name.size() > kMaxNameBytes) {
    return Error(Reason::kTooLarge, "a ", what, " has ", name.size(), " bytes; the limit is ",
                 kMaxNameBytes);
  }
  if (Utf8Prefix(name) < name.size())
    return Error(Reason::kBadRequest, "a ", what, " must be UTF-8");
  return absl::OkStatus();
}

absl::Status CheckKey(const Key& key) {
  if (key.empty()) return Error(Reason::kBadRequest, "a key must not be empty");
  if (key.size() > kMaxNesting) {
    return Error(Reason::kTooLarge, "a key is nested ", key.size(), " deep; the limit is ",
                 kMaxNesting);
  }
  for (const std::string& part : key) RR_RETURN_IF_ERROR(CheckName("key name", part));
  return absl::OkStatus();
}

}  // namespace replayring
