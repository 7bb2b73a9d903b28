#include "server/table/repeat_watch.h"

#include "common/base/errors.h"

namespace replayring {
namespace {

// Returns whether they are rare, once there are enough to tell.
bool AddRepeats(Repeats& total, const Repeats& more) {
  constexpr int64_t kTellingRecords = 256;
  total.chances += more.chances;
  total.hits += more.hits;
  return total.chances >= kTellingRecords && total.hits < total.chances / 10;
}

}  // namespace

void RepeatWatch::Count(std::span<const GroupRepeats> repeats, const std::string& table,
                        const TableSchema& schema, const Environment& environment) {
  groups_.resize(repeats.size());
  for (size_t i = 0; i < repeats.size(); ++i) {
    Watched& watched = groups_[i];
    const bool stack_is_wrong = AddRepeats(watched.repeats.stack, repeats[i].stack);
    const bool twin_is_wrong = AddRepeats(watched.repeats.next, repeats[i].next);
    if ((!stack_is_wrong && !twin_is_wrong) || std::exchange(watched.has_warned, true)) continue;
    const FrameGroup& group = schema.shared[i];
    const Field& field = schema.declared.fields()[group.field];
    const std::string advice =
        stack_is_wrong ? absl::StrCat("the axis or the count of frame_stack may be wrong: is it ",
                                      group.count, " frames along that axis, oldest first?")
                       : absl::StrCat("next_of may be wrong: is ",
                                      KeyName(schema.declared.fields()[group.next.value_or(0)].key),
                                      " its value in the next record of the same stream?");
    environment.warn(absl::StrCat("table ", Quote(table), ": the frames of key ",
                                  KeyName(field.key), ", which is ",
                                  TypeName(field.dtype, field.shape),
                                  ", almost never repeat, so little memory is saved; ", advice));
  }
}

}  // namespace replayring
