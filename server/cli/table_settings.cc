#include "server/cli/table_settings.h"

#include <algorithm>
#include <map>
#include <set>

#include "absl/strings/str_replace.h"
#include "common/base/limits.h"
#include "server/cli/json.h"
#include "server/cli/option_values.h"
#include "server/cli/record_keys.h"
#include "server/cli/text_file.h"
#include "server/schema/definition.h"

namespace replayring {
namespace {

constexpr TableSetting kSettings[] = {
    {"stream_capacity", "N",
     "Each stream keeps its newest this many records. A new table needs it.",
     SettingScope::kLiveTable},
    {"slice_len", "N", "The records in a slice. Default: single transitions."},
    {"episodes", "BOOL", "true: a slice is one whole, finished episode. In place of slice_len."},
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
    {"fallback", "NAME", "trajectory, window, priority, epoch or none."},
    {"max_records", "N", "For each shard. Past it the oldest records go, whatever their stream.",
     SettingScope::kLiveTable},
    {"max_bytes", "SIZE", "The same in bytes, such as 8GiB.", SettingScope::kLiveTable},
    {"min_size", "N", "Samples wait until this many records have been written."},
    {"samples_per_insert", "X", "Pacing: the records to sample for each one written."},
    {"ratio_tolerance", "X", "By how many records the pacing may be off."},
    {"priority_alpha", "X", "The exponent of priorities. Default: 0.6."},
    {"priority_beta", "X", "The exponent of importance weights. Default: 0.4."},
    {"priority_key", "KEY", "A record's first priority. Default: the largest so far."},
    {"lease", "TIME", "A unit that is served comes back unless it is acknowledged, such as 30s."},
    {"max_deliveries", "N", "A unit that comes back this many times is given up."},
    {"after", "VIEW", "A unit is queued only once that view has finished it."},
    {"when_full", "NAME", "block makes a write wait for room from this view. Default: evict."},
    {"version_key", "KEY", "The number in each record that a sample's min_version goes by."},
    {"ragged", "KEYS",
     "Keys whose first dimension differs by record, such as [tokens, [next, logp]].",
     SettingScope::kNewTable},
    {"json", "KEYS", "Keys whose whole value is one JSON document.", SettingScope::kNewTable},
    {"compression", "MAP", "lz4 or zstd for some keys, such as {next: {pixels: lz4}}.",
     SettingScope::kNewTable},
    {"next_of", "MAP", "Next values to store once: {next_obs: obs}, or true for all under next.",
     SettingScope::kNewTable},
    {"frame_stack", "MAP",
     "Stacked frames to store once: {obs: 4}, or {obs: [4, -1]} with an axis.",
     SettingScope::kNewTable},
    {"seed", "N", "Default: random."},
    {"schema", "MAP",
     "Such as {obs: \"float32[4]\", next: {done: bool}}. Default: the first write's.",
     SettingScope::kNewTable},
    {"defaults", "MAP", "Keys that writes may lack, such as {logp: float32 = 0}.",
     SettingScope::kNewTable},
    {"views", "MAP", "More ways to sample the records, such as {eval: {slice_len: 256}}.",
     SettingScope::kNewTable},
};

// Returns the setting's place in kSettings.
absl::StatusOr<size_t> FindSetting(const std::string& written, SettingScope scope) {
  const std::string name = absl::StrReplaceAll(written, {{"-", "_"}});
  const auto* found = std::ranges::find(kSettings, name, &TableSetting::name);
  const bool exists = found != std::end(kSettings);
  if (exists && found->scope <= scope) return found - std::begin(kSettings);
  const bool is_view = scope == SettingScope::kView;
  if (exists) {
    return absl::InvalidArgumentError(
        name + (is_view ? " belongs to the table, and not to a view" : " cannot be altered"));
  }
  std::vector<std::string> known;
  for (const TableSetting& setting : TableSettings(scope)) known.emplace_back(setting.name);
  return absl::InvalidArgumentError(absl::StrCat(is_view ? "a view" : "a table", " has no option ",
                                                 Quote(written),
                                                 SuggestName(written, known, SIZE_MAX)));
}

// By their places in kSettings, so that slice_len is read before the span that depends on it.
using SettingEntries = std::map<size_t, YamlEntry>;

absl::StatusOr<SettingEntries> SettingsOf(const YAML::Node& node, SettingScope scope) {
  const char* what =
      scope == SettingScope::kView ? "the options of a view" : "the options of a table";
  RR_ASSIGN_OR_RETURN(const std::vector<YamlEntry> entries, EntriesOf(node, what));
  SettingEntries settings;
  for (const YamlEntry& entry : entries) {
    const absl::StatusOr<size_t> place = FindSetting(entry.name, scope);
    RR_RETURN_IF_ERROR(AtLine(entry.key, place.status()));
    const std::string name = kSettings[*place].name;
    if (!settings.emplace(*place, YamlEntry{name, entry.key, entry.value}).second)
      return AtLine(entry.key, absl::InvalidArgumentError(name + " is given twice"));
  }
  return settings;
}

absl::Status ReadOption(const YamlEntry& entry, v1::TableOptions& options) {
  if (entry.name == "compression") return ReadCompression(entry.value, options);
  if (entry.name == "next_of") return ReadNextOf(entry, options);
  if (entry.name == "frame_stack") return ReadFrameStack(entry, options);
  if (entry.name == "defaults") return ReadDefaults(entry.value, options);
  return AtLine(entry.key, WithContext(SetOption(entry.name, entry.value, options), entry.name));
}

absl::Status CheckAt(const YAML::Node& node, const v1::CreateTableRequest& request) {
  const absl::Status status = request.options().stream_capacity() == 0
                                  ? Error(Reason::kBadOptions, "it needs a stream_capacity")
                                  : CheckTable(request);
  return AtLine(node, WithContext(status, "table " + Quote(request.table())));
}

// Each comes after the view that it follows, unless there is none or they form a cycle.
std::vector<const YamlEntry*> LeadersFirst(const std::vector<YamlEntry>& views) {
  std::vector<const YamlEntry*> ordered;
  std::set<std::string> placed;
  const auto place = [&](const auto& self, const YamlEntry& view) -> void {
    if (!placed.insert(view.name).second) return;
    const v1::TableOptions options = ReadViewOptions(view.value).value_or(v1::TableOptions());
    const auto leader = std::ranges::find(views, options.after(), &YamlEntry::name);
    if (options.has_after() && leader != views.end() && placed.size() <= kMaxViews)
      self(self, *leader);
    ordered.push_back(&view);
  };
  for (const YamlEntry& view : views) place(place, view);
  return ordered;
}

// The table is checked again with each view, so that an error has the line of its cause.
absl::Status AddViews(const YAML::Node& node, v1::CreateTableRequest& request) {
  RR_ASSIGN_OR_RETURN(const std::vector<YamlEntry> views, EntriesOf(node, "views"));
  for (const YamlEntry* next : LeadersFirst(views)) {
    const YamlEntry& entry = *next;
    // More often than not, its options are there but not indented, and the table would get them.
    if (entry.value.IsNull()) {
      return AtLine(entry.key, absl::InvalidArgumentError(absl::StrCat(
                                   "view ", Quote(entry.name),
                                   " has no options: indent them under it, or write {}")));
    }
    v1::ViewInfo& view = *request.add_views();
    view.set_name(entry.name);
    RR_ASSIGN_OR_RETURN(*view.mutable_options(), ReadViewOptions(entry.value));
    RR_RETURN_IF_ERROR(CheckAt(entry.key, request));
  }
  return absl::OkStatus();
}

std::string WriteOptions(const std::string& name, const v1::TableOptions& options,
                         SettingScope scope, size_t indent) {
  const std::string margin(indent, ' ');
  std::string lines;
  for (const TableSetting& setting : TableSettings(scope)) {
    const std::string value = WriteOption(setting.name, options);
    if (!value.empty()) absl::StrAppend(&lines, margin, "  ", setting.name, ": ", value, "\n");
  }
  return absl::StrCat(margin, JsonString(name), lines.empty() ? ": {}\n" : ":\n", lines);
}

}  // namespace

std::vector<TableSetting> TableSettings(SettingScope scope) {
  std::vector<TableSetting> settings;
  for (const TableSetting& setting : kSettings) {
    if (setting.scope <= scope) settings.push_back(setting);
  }
  return settings;
}

absl::StatusOr<v1::CreateTableRequest> ReadTable(const YamlEntry& table) {
  v1::CreateTableRequest request;
  RR_RETURN_IF_ERROR(AtLine(table.key, CheckName("table name", table.name)));
  request.set_table(table.name);
  RR_ASSIGN_OR_RETURN(const SettingEntries settings,
                      SettingsOf(table.value, SettingScope::kNewTable));
  const YamlEntry* views = nullptr;
  for (const auto& [place, entry] : settings) {
    if (entry.name == "views") {
      views = &entry;
    } else {
      RR_RETURN_IF_ERROR(entry.name == "schema" ? ReadSchema(entry.value, request)
                                                : ReadOption(entry, *request.mutable_options()));
    }
  }
  RR_RETURN_IF_ERROR(CheckAt(table.key, request));
  if (views != nullptr) RR_RETURN_IF_ERROR(AddViews(views->value, request));
  return request;
}

absl::StatusOr<v1::TableOptions> ReadViewOptions(const YAML::Node& node) {
  RR_ASSIGN_OR_RETURN(const SettingEntries settings, SettingsOf(node, SettingScope::kView));
  v1::TableOptions options;
  for (const auto& [place, entry] : settings) RR_RETURN_IF_ERROR(ReadOption(entry, options));
  return options;
}

absl::StatusOr<v1::AlterRequest> ReadChanges(const YAML::Node& node,
                                             const std::vector<std::string>& resets,
                                             SettingScope scope, const v1::TableOptions& present) {
  RR_ASSIGN_OR_RETURN(const SettingEntries settings, SettingsOf(node, scope));
  std::set<std::string> names;
  for (const std::string& name : resets) {
    RR_ASSIGN_OR_RETURN(const size_t place, FindSetting(name, scope));
    if (settings.contains(place))
      return absl::InvalidArgumentError(Quote(name) + " is both given a value and reset");
    names.insert(kSettings[place].name);
  }
  for (const auto& [place, entry] : settings) names.insert(entry.name);
  if (names.empty()) return absl::InvalidArgumentError("give an option to change, or --reset");

  v1::AlterRequest request;
  v1::TableOptions& options = *request.mutable_options();
  // A span of `true` is as wide as the slices allow, whether or not their length changes.
  const bool keeps_length = !names.contains("slice_len");
  if (keeps_length && present.has_slice_len()) options.set_slice_len(present.slice_len());
  for (const auto& [place, entry] : settings) RR_RETURN_IF_ERROR(ReadOption(entry, options));
  if (keeps_length) options.clear_slice_len();
  if (names.erase("span") > 0) names.insert({"span_left", "span_right"});
  for (const std::string& name : names) request.add_changed(name);
  return request;
}

std::string WriteTable(const v1::TableInfo& info) {
  std::string text = WriteOptions(info.name(), info.options(), SettingScope::kNewTable, 0) +
                     WriteCompression(info.options()) + WriteNextOf(info.options()) +
                     WriteFrameStack(info.options()) + WriteSchema(info.schema()) +
                     WriteDefaults(info.options());
  if (!info.views().empty()) text += "  views:\n";
  for (const v1::ViewInfo& view : info.views()) text += WriteView(view.name(), view.options(), 4);
  return text;
}

std::string WriteView(const std::string& name, const v1::TableOptions& options, size_t indent) {
  return WriteOptions(name, options, SettingScope::kView, indent);
}

}  // namespace replayring
