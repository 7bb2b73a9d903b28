#include "server/sampling/pacer.h"

#include "absl/strings/str_cat.h"

namespace replayring {

double Pacer::Surplus() const {
  const auto counted = static_cast<double>(inserted_ - options_.min_size);
  return counted * options_.samples_per_insert.value_or(0) - static_cast<double>(sampled_);
}

bool Pacer::AdmitsSample() const {
  return inserted_ >= options_.min_size &&
         (!options_.samples_per_insert || Surplus() > -options_.tolerance);
}

bool Pacer::AdmitsWrite() const {
  return !options_.samples_per_insert || Surplus() < options_.tolerance;
}

std::string Pacer::DescribeRatio() const {
  return absl::StrCat(" (pacing: ", inserted_, " records inserted and ", sampled_,
                      " sampled, with samples_per_insert ", options_.samples_per_insert.value_or(0),
                      ", ratio_tolerance ", options_.tolerance, " and min_size ", options_.min_size,
                      ")");
}

std::string Pacer::DescribeSampleWait() const {
  if (inserted_ >= options_.min_size) return "actors to write more" + DescribeRatio();
  return absl::StrCat("the table to reach its min_size of ", options_.min_size, " records; ",
                      inserted_, " have been inserted");
}

std::string Pacer::DescribeWriteWait() const { return "learners to sample more" + DescribeRatio(); }

}  // namespace replayring
