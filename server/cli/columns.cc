#include "server/cli/columns.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "server/cli/json.h"

namespace replayring {
namespace {

size_t Width(const std::string& text) {
  return std::ranges::count_if(text, [](unsigned char byte) { return (byte & 0xc0) != 0x80; });
}

}  // namespace

std::string Align(const std::vector<Row>& rows, size_t names) {
  std::vector<size_t> widths(rows[0].size());
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], Width(row[i]));
  }
  std::string text;
  for (const Row& row : rows) {
    for (size_t i = 0; i + 1 < row.size(); ++i) {
      const std::string padding(widths[i] - Width(row[i]), ' ');
      absl::StrAppend(&text, i < names ? row[i] + padding : padding + row[i], "  ");
    }
    absl::StrAppend(&text, row.back(), "\n");
  }
  return text;
}

std::string Count(double number) {
  std::string digits = absl::StrCat(std::llround(number));
  for (auto at = std::ssize(digits) - 3; at > 0; at -= 3) digits.insert(at, ",");
  return digits;
}

std::string ShowName(const std::string& name) {
  const std::string quoted = JsonString(name);
  return quoted.size() == name.size() + 2 && name.find(' ') == std::string::npos ? name : quoted;
}

}  // namespace replayring
