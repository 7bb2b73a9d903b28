#include "server/schema/definition.h"

#include <algorithm>
#include <utility>

#include "common/wire/codec.h"
#include "server/schema/edits.h"
#include "server/schema/option_text.h"
#include "server/schema/options.h"
#include "server/schema/queue_options.h"

namespace replayring {
namespace {

uint64_t FingerprintOfParts(v1::TableOptions options) {
  options.clear_fresh();
  options.clear_seed();
  options.clear_min_size();
  options.clear_samples_per_insert();
  options.clear_ratio_tolerance();
  options.clear_priority_beta();
  options.clear_priority_key();
  return Fingerprint(std::move(options));
}

absl::StatusOr<ViewDefinition> DefineView(const disk::Definition::View& saved,
                                          const Definition& table) {
  ViewDefinition view{saved.name(), WithoutStorage(saved.options()), saved.priority_set(),
                      saved.is_queue(), DepthOf(table.saved, saved)};
  RR_RETURN_IF_ERROR(NormalizeView(view.options, table.options()).status());
  view.fingerprint = FingerprintOfParts(view.options);
  if (table.schema == nullptr) return view;
  const v1::TableOptions& limits = table.options();
  const size_t slice_bytes =
      table.schema->declared.record_bytes() * (SliceLength(view.options) + table.schema->reach);
  if (limits.has_max_bytes() && std::cmp_less(limits.max_bytes(), slice_bytes)) {
    return Error(Reason::kSchemaMismatch, "max_bytes is ", limits.max_bytes(),
                 ", less than one slice of ", slice_bytes, " bytes",
                 table.schema->reach > 0 ? " with the records whose frames it may repeat" : "");
  }
  RR_ASSIGN_OR_RETURN(view.schema, ViewSchema::Create(table.schema, view.options));
  return view;
}

// What a view or a table of another shard differs in. `Info` is its ViewInfo or TableInfo.
template <typename Info>
std::string DifferenceFrom(const disk::Definition::View& view, const v1::TableOptions& options,
                           const Info& info) {
  const auto first = IsDefaultView(view.name()) ? NormalizeOptions(info.created_with())
                                                : NormalizeView(info.created_with(), {});
  if (info.has_created_with() && first.ok() && DescribeMismatch(view, *first).empty()) return "";
  return DescribeMismatch(view, options);
}

}  // namespace

bool CutAlike(const ViewDefinition& a, const ViewDefinition& b) {
  return (!a.schema || !b.schema || a.schema->boundaries == b.schema->boundaries) &&
         SliceLength(a.options) == SliceLength(b.options) &&
         a.options.episodes() == b.options.episodes();
}

absl::Status InView(absl::string_view name, const absl::Status& status) {
  return IsDefaultView(name) ? status : WithContext(status, "view " + Quote(name));
}

absl::StatusOr<std::shared_ptr<const Definition>> Definition::Create(disk::Definition saved,
                                                                     const Schema* schema) {
  RR_RETURN_IF_ERROR(LinkQueues(saved));
  auto definition = std::make_shared<Definition>(Definition{std::move(saved)});
  if (schema != nullptr) {
    RR_ASSIGN_OR_RETURN(definition->schema, TableSchema::Create(*schema, definition->options()));
  }
  for (const disk::Definition::View& entry : definition->saved.views()) {
    absl::StatusOr<ViewDefinition> view = DefineView(entry, *definition);
    if (!view.ok()) return InView(entry.name(), view.status());
    definition->blocks_writes = definition->blocks_writes || BlocksWrites(view->options);
    definition->views.push_back(std::make_shared<const ViewDefinition>(*std::move(view)));
  }
  return definition;
}

absl::StatusOr<std::shared_ptr<const Definition>> Definition::Become(disk::Definition next) const {
  RR_RETURN_IF_ERROR(CheckSameStorage(options(), next.views(0).options()));
  for (const disk::Definition::View& view : next.views()) {
    const auto before = Find(view.name());
    if (before == nullptr || !view.options().has_after() ||
        view.options().after() == before->options.after())
      continue;
    return Error(Reason::kBadOptions, "view ", Quote(view.name()),
                 " exists, so its after can only be removed: create another view");
  }
  if (schema == nullptr) return Create(std::move(next), nullptr);
  for (const v1::TableOptions::Default& entry : next.views(0).options().defaults()) {
    if (const Key key = DecodeKey(entry.key()); schema->required.IndexOf(key)) {
      return Error(Reason::kBadOptions, "key ", KeyName(key), " is in the schema already");
    }
  }
  RR_ASSIGN_OR_RETURN(auto definition, Create(std::move(next), &schema->required));
  const std::vector<Field>& fields = schema->declared.fields();
  if (const auto changed = std::ranges::mismatch(fields, definition->schema->declared.fields()).in1;
      changed != fields.end()) {
    return Error(Reason::kBadOptions, "key ", KeyName(changed->key), " is ", changed->Type(),
                 ", and cannot become ragged");
  }
  for (const auto& view : definition->views) {
    const auto before = Find(view->name);
    if (before == nullptr || before->schema->boundaries == view->schema->boundaries) continue;
    if (FindBoundaries(*definition->schema, before->options).value_or(BoundaryColumns()) !=
        before->schema->boundaries) {
      return InView(view->name, Error(Reason::kBadOptions,
                                      "a new key would become a boundary key, "
                                      "and so move the ends of the episodes that are held"));
    }
  }
  return definition;
}

std::shared_ptr<const ViewDefinition> Definition::Find(absl::string_view view) const {
  if (view.empty()) return views[0];
  const auto found = std::ranges::find_if(views, [&](const auto& v) { return v->name == view; });
  return found != views.end() ? *found : nullptr;
}

std::vector<uint64_t> Definition::PrioritySets() const {
  std::vector<uint64_t> sets;
  for (const auto& view : views) {
    if (view->has_priorities()) sets.push_back(view->priority_set);
  }
  return sets;
}

v1::TableInfo Definition::Describe(const std::string& table) const {
  const auto fill = [](const disk::Definition::View& view, auto& info) {
    info.set_name(view.name());
    *info.mutable_options() = view.options();
    if (view.has_created_with()) *info.mutable_created_with() = view.created_with();
  };
  v1::TableInfo info;
  fill(saved.views(0), info);
  info.set_name(table);
  for (int i = 1; i < saved.views_size(); ++i) fill(saved.views(i), *info.add_views());
  if (schema != nullptr) *info.mutable_schema() = EncodeSchema(schema->required);
  return info;
}

absl::Status Definition::CheckSame(const std::string& table, const v1::TableInfo& expected) const {
  RR_ASSIGN_OR_RETURN(const v1::TableOptions wanted, NormalizeOptions(expected.options()));
  std::string difference = DifferenceFrom(saved.views(0), wanted, expected);
  if (expected.has_schema()) {
    RR_ASSIGN_OR_RETURN(const Schema offered, DecodeSchema(expected.schema()));
    if (difference.empty() && schema != nullptr) {
      difference = std::string(WithContext(schema->CheckFits(offered), "schema").message());
    }
  }
  for (const v1::ViewInfo& info : expected.views()) {
    const auto view = std::ranges::find(saved.views(), info.name(), &disk::Definition::View::name);
    if (!difference.empty() || view == saved.views().end()) continue;
    difference = DifferenceFrom(*view, info.options(), info);
    if (!difference.empty())
      difference = absl::StrCat("view ", Quote(info.name()), ": ", difference);
  }
  if (difference.empty()) return absl::OkStatus();
  return Error(Reason::kOptionsDiffer, "table ", Quote(table),
               " exists with other options: ", difference);
}

absl::Status CheckTable(const v1::CreateTableRequest& request) {
  RR_ASSIGN_OR_RETURN(const v1::TableOptions options, NormalizeOptions(request.options()));
  disk::Definition saved = FirstDefinition(options);
  for (const v1::ViewInfo& view : request.views()) {
    RR_RETURN_IF_ERROR(AddView(saved, view.name(), view.options()));
  }
  if (!request.has_schema()) return LinkQueues(saved);
  RR_ASSIGN_OR_RETURN(const Schema schema, DecodeSchema(request.schema()));
  return Definition::Create(std::move(saved), &schema).status();
}

}  // namespace replayring
