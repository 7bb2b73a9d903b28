// The sums of the shards' figures. view.h declares these functions.

#include <algorithm>

#include "client/cpp/session.h"
#include "client/cpp/table_info.h"
#include "client/cpp/view.h"

namespace replayring::client {
namespace {

// Counts add up, and of two times the longer stays.
void AddFigures(const google::protobuf::Message& shard, google::protobuf::Message& sum) {
  using google::protobuf::FieldDescriptor;
  const google::protobuf::Reflection& access = *sum.GetReflection();
  for (int i = 0; i < sum.GetDescriptor()->field_count(); ++i) {
    const FieldDescriptor* field = sum.GetDescriptor()->field(i);
    if (field->type() == FieldDescriptor::TYPE_INT64) {
      access.SetInt64(&sum, field, access.GetInt64(sum, field) + access.GetInt64(shard, field));
    } else if (field->type() == FieldDescriptor::TYPE_DOUBLE) {
      access.SetDouble(&sum, field,
                       std::max(access.GetDouble(sum, field), access.GetDouble(shard, field)));
    }
  }
}

}  // namespace

absl::StatusOr<v1::TableStats> View::Stats(std::vector<size_t>* missing_shards) const {
  RR_ASSIGN_OR_RETURN(const Replies replies,
                      session_->shards().Ask("Stats", Seal(NewRequest<v1::StatsRequest>()),
                                             Need::kOne, {session_->DeadlineOf({})}));
  RR_ASSIGN_OR_RETURN(const auto responses, replies.Parse<v1::StatsResponse>());
  if (missing_shards != nullptr) *missing_shards = replies.away;
  v1::TableStats sum;
  for (const auto& [shard, response] : responses) {
    for (const v1::TableStats& stats : response.tables()) AddStats(stats, sum);
  }
  if (view_ == kDefaultView) return sum;
  const auto own = std::ranges::find(sum.views(), view_, &v1::TableStats::name);
  if (own == sum.views().end()) return NoSuchView(table_name(), view_);
  return *own;
}

void AddStats(const v1::TableStats& shard, v1::TableStats& sum) {
  sum.set_name(shard.name());
  AddFigures(shard, sum);
  if (shard.has_queue()) AddFigures(shard.queue(), *sum.mutable_queue());
  if (shard.has_epoch()) sum.set_epoch(std::max(sum.epoch(), shard.epoch()));
  auto& views = *sum.mutable_views();
  for (const v1::TableStats& view : shard.views()) {
    const auto known = std::ranges::find(views, view.name(), &v1::TableStats::name);
    AddStats(view, known == views.end() ? *views.Add() : *known);
  }
  std::sort(views.pointer_begin(), views.pointer_end(),
            [](const auto* a, const auto* b) { return a->name() < b->name(); });
}

}  // namespace replayring::client
