#pragma once

// Text in columns, for a terminal.

#include <string>
#include <vector>

namespace replayring {

using Row = std::vector<std::string>;

// The first `names` columns and the last one are text, and the others numbers.
std::string Align(const std::vector<Row>& rows, size_t names = 1);

// Rounded, with commas between thousands.
std::string Count(double number);

// As it is if that is safe in a terminal and in a column, and otherwise quoted.
std::string ShowName(const std::string& name);

}  // namespace replayring
