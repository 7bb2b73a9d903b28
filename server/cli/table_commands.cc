#include "server/cli/table_commands.h"

#include <iostream>

#include "absl/strings/match.h"
#include "common/base/limits.h"
#include "server/cli/json.h"
#include "server/cli/stats_view.h"
#include "server/cli/table_settings.h"
#include "server/cli/text_file.h"

namespace replayring {
namespace {

// Only a list or a mapping is read as YAML, so that any other text is a key's name as it stands.
absl::StatusOr<YAML::Node> ToYaml(const std::string& text) {
  if (text == "null") return YAML::Node(YAML::NodeType::Null);
  if (!absl::StartsWith(text, "[") && !absl::StartsWith(text, "{")) return YAML::Node(text);
  RR_ASSIGN_OR_RETURN(const std::string decoded, DecodeText(text));
  return ParseYaml(decoded);
}

}  // namespace

absl::Status CreateTable(const client::Client& client, const std::string& name,
                         const std::map<std::string, std::string>& settings) {
  YAML::Node options(YAML::NodeType::Map);
  for (const auto& [setting, text] : settings) {
    const absl::StatusOr<YAML::Node> value = ToYaml(text);
    RR_RETURN_IF_ERROR(WithContext(value.status(), setting));
    options[setting] = *value;
  }
  RR_ASSIGN_OR_RETURN(const v1::CreateTableRequest request,
                      ReadTable({name, YAML::Node(name), options}));
  RR_ASSIGN_OR_RETURN(const client::Table table, client.CreateTable(request));
  std::cout << WriteTable(table.info());
  return absl::OkStatus();
}

absl::Status ListTables(const client::Client& client) {
  RR_ASSIGN_OR_RETURN(const std::vector<std::string> names, client.ListTables());
  for (const std::string& name : names) std::cout << ShowName(name) << '\n';
  return absl::OkStatus();
}

absl::Status DescribeTable(const client::Client& client, const std::string& name,
                           bool with_streams) {
  RR_ASSIGN_OR_RETURN(const client::Table table, client.GetTable(name));
  RR_ASSIGN_OR_RETURN(const auto streams,
                      with_streams ? table.Streams() : std::vector<v1::StreamInfo>());
  std::cout << WriteTable(table.info());
  for (const v1::StreamInfo& stream : streams) {
    std::cout << "# stream " << JsonString(stream.name()) << " on shard "
              << (stream.id() >> kShardShift) << " holds " << stream.end() - stream.oldest()
              << " records from position " << stream.oldest() << '\n';
  }
  return absl::OkStatus();
}

absl::Status ClearTable(const client::Client& client, const std::string& name) {
  RR_ASSIGN_OR_RETURN(const client::Table table, client.GetTable(name));
  RR_RETURN_IF_ERROR(table.Clear());
  std::cout << "cleared table " << JsonString(name) << '\n';
  return absl::OkStatus();
}

absl::Status DropTable(const client::Client& client, const std::string& name,
                       const std::optional<std::string>& stream) {
  if (stream) {
    RR_ASSIGN_OR_RETURN(const client::Table table, client.GetTable(name));
    RR_RETURN_IF_ERROR(table.DropStream(*stream));
  } else {
    RR_RETURN_IF_ERROR(client.DropTable(name));
  }
  std::cout << "dropped " << (stream ? "stream " + JsonString(*stream) + " of " : "") << "table "
            << JsonString(name) << '\n';
  return absl::OkStatus();
}

}  // namespace replayring
