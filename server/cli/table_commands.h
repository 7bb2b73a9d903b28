#pragma once

// The commands about tables. They report to standard output.

#include <map>
#include <optional>
#include <string>

#include "client/cpp/client.h"

namespace replayring {

// `settings` has the text of each option that was given.
absl::Status CreateTable(const client::Client& client, const std::string& name,
                         const std::map<std::string, std::string>& settings);
absl::Status ListTables(const client::Client& client);
absl::Status DescribeTable(const client::Client& client, const std::string& name,
                           bool with_streams);
absl::Status ClearTable(const client::Client& client, const std::string& name);
absl::Status DropTable(const client::Client& client, const std::string& name,
                       const std::optional<std::string>& stream);

}  // namespace replayring
