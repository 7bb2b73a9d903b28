#include "server/cli/table_settings.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_replace.h"
#include "common/wire/codec.h"
#include "server/cli/json.h"
#include "server/cli/option_values.h"
#include "server/cli/record_keys.h"
#include "server/cli/text_file.h"
#include "server/schema/definition.h"
#include "server/schema/edits.h"
#include "server/schema/option_text.h"
#include "server/schema/options.h"

namespace replayring {
namespace {

constexpr TableSetting kSettings[] = {
    {"stream_capacity", "N", "Each stream keeps its newest this many records. Required."},
    {"slice_len", "N", "The records in a slice. Default: single transitions."},
    {"end_key", "KEY", "The flag on an episode's last record. Default: [next, done]."},
    {"end_keys", "KEYS", "Several such flags, such as [[next, done], lost_life]."},
    {"traj_key", "KEY", "The trajectory id. Default: [collector, traj_ids] or episode."},
    {"truncated_key", "KEY", "Marked on a slice's last record; false for no mark."},
    {"init_key", "KEY", "Marked on a slice's first record; false for no mark."},
    {"strict_length", "BOOL", "false: a trajectory shorter than a slice is returned whole."},
    {"pad_output", "BOOL", "true: short slices are padded, and have a mask."},
    {"span", "SPAN", "How far a slice may hang over an episode: true, N or [LEFT, RIGHT]."},
    {"cross_episodes", "BOOL", "true: slices run through episode ends."},
    {"fresh", "BOOL", "false: new windows are not served first."},
    {"fallback", "NAME", "trajectory, window, priority or none."},
    {"max_records", "N", "For each shard. Past it the oldest records go, whatever their stream."},
    {"max_bytes", "SIZE", "The same in bytes, such as 8GiB."},
    {"min_size", "N", "Samples wait until this many records have been written."},
    {"samples_per_insert", "X", "Pacing: the records to sample for each one written."},
    {"ratio_tolerance", "X", "By how many records the pacing may be off."},
    {"priority_alpha", "X", "The exponent of priorities. Default: 0.6."},
    {"priority_beta", "X", "The exponent of importance weights. Default: 0.4."},
    {"priority_key", "KEY", "A record's first priority. Default: the largest so far."},
    {"compression", "MAP", "lz4 or zstd for some keys, such as {next: {pixels: lz4}}."},
    {"seed", "N", "Default: random."},
    {"schema", "MAP",
     "Such as {obs: \"float32[4]\", next: {done: bool}}. Default: the first write's."},
};

absl::Status CheckWhole(const v1::CreateTableRequest& request) {
  RR_RETURN_IF_ERROR(CheckName("table name", request.table()));
  if (request.options().stream_capacity() == 0)
    return Error(Reason::kBadOptions, "it needs a stream_capacity");
  RR_ASSIGN_OR_RETURN(const v1::TableOptions options, NormalizeOptions(request.options()));
  if (!request.has_schema()) return absl::OkStatus();
  RR_ASSIGN_OR_RETURN(const Schema schema, DecodeSchema(request.schema()));
  return Definition::Create(FirstDefinition(options), &schema).status();
}

}  // namespace

std::span<const TableSetting> TableSettings() { return kSettings; }

absl::StatusOr<v1::CreateTableRequest> ReadTable(const YamlEntry& table) {
  v1::CreateTableRequest request;
  request.set_table(table.name);
  std::vector<std::string> known;
  for (const TableSetting& setting : kSettings) known.emplace_back(setting.name);
  RR_ASSIGN_OR_RETURN(const std::vector<YamlEntry> entries,
                      EntriesOf(table.value, "the options of a table"));
  // Assigning a YAML::Node would change the document, so the entries stay where they are.
  std::map<ptrdiff_t, const YamlEntry*> in_order;
  for (const YamlEntry& entry : entries) {
    const auto found = std::ranges::find(known, absl::StrReplaceAll(entry.name, {{"-", "_"}}));
    if (found == known.end()) {
      return AtLine(entry.key, absl::InvalidArgumentError(
                                   absl::StrCat("a table has no option ", Quote(entry.name),
                                                SuggestName(entry.name, known, SIZE_MAX))));
    }
    if (!in_order.emplace(found - known.begin(), &entry).second) {
      return AtLine(entry.key, absl::InvalidArgumentError(*found + " is given twice"));
    }
  }
  for (const auto& [index, entry] : in_order) {
    const std::string& name = known[index];
    if (name == "schema" || name == "compression") {
      RR_RETURN_IF_ERROR((name == "schema" ? ReadSchema : ReadCompression)(entry->value, request));
    } else {
      const absl::Status status = SetOption(name, entry->value, *request.mutable_options());
      RR_RETURN_IF_ERROR(AtLine(entry->key, WithContext(status, name)));
    }
  }
  RR_RETURN_IF_ERROR(
      AtLine(table.key, WithContext(CheckWhole(request), "table " + Quote(table.name))));
  return request;
}

std::string WriteTable(const v1::TableInfo& info) {
  std::string text = JsonString(info.name()) + ":\n";
  for (const TableSetting& setting : kSettings) {
    const std::string value = WriteOption(setting.name, info.options());
    if (!value.empty()) absl::StrAppend(&text, "  ", setting.name, ": ", value, "\n");
  }
  return text + WriteCompression(info.options()) + WriteSchema(info.schema());
}

}  // namespace replayring
