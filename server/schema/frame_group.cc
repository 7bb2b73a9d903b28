#include "server/schema/frame_group.h"

#include <algorithm>
#include <set>

#include "common/base/errors.h"
#include "common/wire/codec.h"

namespace replayring {
namespace {

class GroupFinder {
 public:
  GroupFinder(const Schema& schema, size_t first_default)
      : schema_(schema), first_default_(first_default) {}

  absl::Status Pair(const Key& next, const Key& of) {
    const bool pairs_all = of.empty();
    if (!pairs_all) RR_RETURN_IF_ERROR(FieldsAt(of).status());
    RR_ASSIGN_OR_RETURN(const std::vector<size_t> fields, FieldsAt(next));
    const size_t known = groups.size();
    for (const size_t index : fields) {
      const Field& twin = schema_.fields()[index];
      Key key = of;
      key.insert(key.end(), twin.key.begin() + std::ssize(next), twin.key.end());
      const absl::StatusOr<size_t> field = FindLike(twin, key);
      if (!field.ok() && pairs_all) continue;
      RR_RETURN_IF_ERROR(field.status());
      for (const size_t member : {index, *field}) {
        if (GroupOf(member) != nullptr || index == *field)
          return Refuse(member, "may have only one twin, which is another key");
      }
      groups.push_back({.field = *field, .next = index, .stripe_bytes = twin.bytes()});
    }
    if (groups.size() > known) return absl::OkStatus();
    return Error(Reason::kSchemaMismatch, "no key under ", KeyName(next),
                 " has a twin of its name, dtype and shape. The schema has ",
                 KeyList(schema_.keys()));
  }

  absl::Status Stack(const v1::TableOptions::FrameStack& stack) {
    RR_ASSIGN_OR_RETURN(const std::vector<size_t> fields, FieldsAt(DecodeKey(stack.key())));
    for (const size_t index : fields) RR_RETURN_IF_ERROR(Stack(index, stack.count(), stack.axis()));
    return absl::OkStatus();
  }

  std::vector<FrameGroup> groups;

 private:
  template <typename... Parts>
  absl::Status Refuse(size_t index, const Parts&... parts) const {
    const Field& field = schema_.fields()[index];
    return Error(Reason::kSchemaMismatch, "key ", KeyName(field.key), ", which is ", field.Type(),
                 ", ", parts...);
  }

  // A node may gain keys with defaults, so those are passed over.
  absl::StatusOr<std::vector<size_t>> FieldsAt(const Key& key) const {
    const std::span<const size_t> all = schema_.FieldsAt(key);
    if (all.empty()) return schema_.Unknown(key);
    std::vector<size_t> fields(all.begin(), all.end());
    std::erase_if(fields, [&](size_t index) { return index >= first_default_; });
    if (fields.empty()) return Refuse(all[0], "must not have a default");
    return fields;
  }

  absl::StatusOr<size_t> FindLike(const Field& twin, const Key& key) const {
    const std::optional<size_t> index = schema_.IndexOf(key);
    if (!index) {
      return Error(Reason::kSchemaMismatch, "key ", KeyName(twin.key),
                   " has no twin: ", KeyName(key), " is not a leaf of the schema");
    }
    if (*index >= first_default_) return Refuse(*index, "must not have a default");
    const Field& field = schema_.fields()[*index];
    if (field.Type() == twin.Type()) return *index;
    return Refuse(*index, "differs from its twin ", KeyName(twin.key), ", which is ", twin.Type());
  }

  FrameGroup* GroupOf(size_t index) {
    const auto found = std::ranges::find_if(
        groups, [&](const FrameGroup& group) { return group.Contains(index); });
    return found != groups.end() ? &*found : nullptr;
  }

  absl::Status Stack(size_t index, int64_t count, int64_t axis) {
    const Field& field = schema_.fields()[index];
    const int64_t rank = std::ssize(field.shape);
    if (IsText(field.dtype)) return Refuse(index, "must be numbers");
    if (axis < -rank || axis >= rank) return Refuse(index, "has no axis ", axis);
    const auto along = field.shape.begin() + (axis < 0 ? axis + rank : axis);
    if (*along % count != 0) {
      return Refuse(index, "cannot be ", count, " frames along axis ", axis, ", whose size is ",
                    *along);
    }
    FrameGroup* group = GroupOf(index);
    if (group == nullptr) group = &groups.emplace_back(FrameGroup{.field = index});
    const size_t stripes = NumElements(Shape(field.shape.begin(), along));
    if (!stacked_.insert(group->field).second &&
        (group->count != count || group->stripes != stripes))
      return Refuse(index, "is stacked in two ways; twins share their stacking");
    group->count = static_cast<int>(count);
    group->stripes = stripes;
    group->stripe_bytes = field.bytes() / std::max<size_t>(stripes * count, 1);
    return absl::OkStatus();
  }

  const Schema& schema_;
  size_t first_default_;
  std::set<size_t> stacked_;
};

}  // namespace

absl::StatusOr<std::vector<FrameGroup>> FindFrameGroups(const Schema& schema, size_t first_default,
                                                        const v1::TableOptions& options) {
  GroupFinder finder(schema, first_default);
  for (const v1::TableOptions::NextOf& twins : options.next_of()) {
    RR_RETURN_IF_ERROR(
        WithContext(finder.Pair(DecodeKey(twins.key()), DecodeKey(twins.of())), "next_of"));
  }
  for (const v1::TableOptions::FrameStack& stack : options.frame_stack())
    RR_RETURN_IF_ERROR(WithContext(finder.Stack(stack), "frame_stack"));
  return std::move(finder.groups);
}

bool IsWorthSharing(const FrameGroup& group, const Schema& schema) {
  // Saying where a frame lies takes as many bytes.
  constexpr size_t kMaxUnsharedBytes = 8;
  const Field& field = schema.fields()[group.field];
  // Those of many agents are long, but boundaries are read from plain columns.
  const std::string& name = field.key.back();
  const bool is_flag = name == "done" || name == "terminated" || name == "truncated";
  return group.reach() > 0 && field.bytes() > kMaxUnsharedBytes && !IsText(field.dtype) && !is_flag;
}

}  // namespace replayring
