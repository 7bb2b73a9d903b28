#include "server/cli/text_file.h"

#include <iconv.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <numeric>
#include <system_error>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "common/base/errors.h"
#include "common/base/utf8.h"

namespace replayring {
namespace {

constexpr size_t kMaxFileBytes = size_t{4} << 20;

const char* EncodingOf(absl::string_view bytes) {
  if (bytes.size() < 2) return "UTF-8";
  if (absl::StartsWith(bytes, "\xFF\xFE") || bytes[1] == 0) return "UTF-16LE";
  return absl::StartsWith(bytes, "\xFE\xFF") || bytes[0] == 0 ? "UTF-16BE" : "UTF-8";
}

size_t CountEdits(absl::string_view from, absl::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t i = 1; i < row.size(); ++i) {
      const size_t replaced = diagonal + (letter == to[i - 1] ? 0 : 1);
      diagonal = std::exchange(row[i], std::min({replaced, row[i] + 1, row[i - 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

absl::StatusOr<std::string> DecodeText(absl::string_view bytes) {
  std::string text(2 * bytes.size(), 0);
  char* in = const_cast<char*>(bytes.data());
  char* out = text.data();
  size_t in_left = bytes.size();
  size_t out_left = text.size();
  iconv_t converter = iconv_open("UTF-8", EncodingOf(bytes));
  if (reinterpret_cast<intptr_t>(converter) == -1)
    return absl::InvalidArgumentError("save it as UTF-8");
  if (in_left > 0) iconv(converter, &in, &in_left, &out, &out_left);
  iconv_close(converter);
  text.resize(text.size() - out_left);
  text =
      absl::StrReplaceAll(absl::StripPrefix(text, "\xEF\xBB\xBF"), {{"\r\n", "\n"}, {"\r", "\n"}});
  const size_t good = std::min(text.find('\0'), Utf8Prefix(text));
  if (in_left == 0 && good == text.size()) return text;
  return absl::InvalidArgumentError(
      absl::StrCat("line ", 1 + std::ranges::count(absl::string_view(text).substr(0, good), '\n'),
                   ": it is not UTF-8 or UTF-16 text"));
}

absl::StatusOr<std::string> ReadTextFile(const std::string& path) {
  const auto close = [](FILE* file) { std::fclose(file); };
  const std::unique_ptr<FILE, decltype(close)> file(std::fopen(path.c_str(), "rbe"));
  std::string bytes;
  for (char piece[4096]; file != nullptr && bytes.size() <= kMaxFileBytes;) {
    const size_t size = std::fread(piece, 1, sizeof(piece), file.get());
    if (size == 0) break;
    bytes.append(piece, size);
  }
  if (file == nullptr || std::ferror(file.get()) != 0) {
    return absl::InvalidArgumentError(
        absl::StrCat("cannot read ", Quote(path), ": ", std::generic_category().message(errno)));
  }
  if (bytes.size() > kMaxFileBytes)
    return absl::InvalidArgumentError(Quote(path) + " is larger than 4 MiB, the limit");
  absl::StatusOr<std::string> text = DecodeText(bytes);
  return text.ok() ? text : WithContext(text.status(), Quote(path));
}

std::string SuggestName(absl::string_view name, const std::vector<std::string>& known,
                        size_t max_edits) {
  constexpr size_t kLongest = 64;
  const std::string lower = absl::AsciiStrToLower(name.substr(0, kLongest));
  const std::string stem(absl::StripPrefix(lower, "--"));
  // Someone who wrote "capacity" meant "stream_capacity", however many letters that lacks.
  const auto distance = [&](const std::string& candidate) {
    const std::string other = absl::AsciiStrToLower(candidate);
    const size_t edits = CountEdits(lower, other);
    const bool overlaps =
        stem.size() > 2 && (absl::StrContains(other, stem) || absl::StrContains(lower, other));
    return std::pair(overlaps ? std::min<size_t>(edits, 3) : edits, edits);
  };
  const auto nearest = std::ranges::min_element(known, {}, distance);
  if (nearest == known.end() || distance(*nearest).first > max_edits) return "";
  return absl::StrCat("; did you mean ", *nearest, "?");
}

}  // namespace replayring
