#include "server/sampling/pacer.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace replayring {

Pacer::Pacer(const v1::TableOptions& options)
    : options_{.min_size = options.min_size(), .tolerance = options.ratio_tolerance()} {
  if (options.has_samples_per_insert()) options_.samples_per_insert = options.samples_per_insert();
}

void Pacer::Alter(const v1::TableOptions& options) {
  const Options next = Pacer(options).options_;
  if (next == options_) return;
  const double surplus =
      counts_.inserted >= options_.min_size && options_.samples_per_insert ? Surplus() : 0;
  options_ = next;
  const auto lacking = static_cast<double>(options_.min_size - counts_.inserted);
  const double wanted = lacking > 0 ? -lacking * options_.samples_per_insert.value_or(0)
                                    : std::clamp(surplus, -options_.tolerance, options_.tolerance);
  counts_.waived += Surplus() - wanted;
}

double Pacer::Surplus() const {
  const auto counted = static_cast<double>(counts_.inserted - options_.min_size);
  return counted * options_.samples_per_insert.value_or(0) - static_cast<double>(counts_.sampled) -
         counts_.waived;
}

void Pacer::CountUnpaced(int64_t records) {
  const int64_t below_min_size =
      std::clamp<int64_t>(options_.min_size - counts_.inserted, 0, records);
  counts_.waived +=
      static_cast<double>(records - below_min_size) * options_.samples_per_insert.value_or(0);
  counts_.inserted += records;
}

bool Pacer::AdmitsSample() const {
  return counts_.inserted >= options_.min_size &&
         (!options_.samples_per_insert || Surplus() > -options_.tolerance);
}

bool Pacer::AdmitsWrite() const {
  return !options_.samples_per_insert || Surplus() < options_.tolerance;
}

std::optional<double> Pacer::Allowance() const {
  if (!options_.samples_per_insert) return std::nullopt;
  return std::max(Surplus() + options_.tolerance, 0.0);
}

std::string Pacer::DescribeRatio() const {
  return absl::StrCat(" (pacing: ", counts_.inserted, " records inserted and ", counts_.sampled,
                      " sampled, with samples_per_insert ", options_.samples_per_insert.value_or(0),
                      ", ratio_tolerance ", options_.tolerance, " and min_size ", options_.min_size,
                      ")");
}

std::string Pacer::DescribeSampleWait() const {
  if (counts_.inserted >= options_.min_size) return "actors to write more" + DescribeRatio();
  return absl::StrCat("the table to reach its min_size of ", options_.min_size, " records; ",
                      counts_.inserted, " have been inserted");
}

std::string Pacer::DescribeWriteWait() const { return "learners to sample more" + DescribeRatio(); }

}  // namespace replayring
