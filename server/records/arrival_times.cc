#include "server/records/arrival_times.h"

#include <algorithm>

namespace replayring {
namespace {

constexpr size_t kMaxMarks = 64;
constexpr int64_t kResolutionMicros = 20'000;

}  // namespace

void ArrivalTimes::Note(int64_t end, int64_t now_micros) {
  if (!marks_.empty() && now_micros - marks_.back().micros < kResolutionMicros) {
    marks_.back().end = end;
    return;
  }
  if (marks_.size() == kMaxMarks) Thin(now_micros);
  marks_.push_back({end, now_micros});
}

// Keeps marks whose ages grow by about half from one to the next.
void ArrivalTimes::Thin(int64_t now_micros) {
  auto kept = marks_.rbegin();
  for (auto mark = kept + 1; mark != marks_.rend(); ++mark) {
    const bool is_needed = mark + 1 == marks_.rend() ||
                           2 * (now_micros - (mark + 1)->micros) > 3 * (now_micros - kept->micros);
    if (is_needed) *++kept = *mark;
  }
  marks_.erase(marks_.begin(), kept.base() - 1);
  if (marks_.size() == kMaxMarks) marks_.erase(marks_.begin());
}

int64_t ArrivalTimes::AgeMicros(int64_t position, int64_t now_micros) const {
  const auto mark = std::ranges::upper_bound(marks_, position, {}, &Mark::end);
  return mark == marks_.end() ? 0 : std::max<int64_t>(now_micros - mark->micros, 0);
}

}  // namespace replayring
