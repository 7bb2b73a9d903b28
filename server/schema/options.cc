#include "server/schema/options.h"

#include <xxhash.h>

#include <algorithm>
#include <cmath>
#include <initializer_list>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "common/base/limits.h"
#include "common/wire/codec.h"
#include "server/schema/queue_options.h"

namespace replayring {
namespace {

constexpr int64_t kMaxCount = int64_t{1} << 56;
constexpr double kMaxExponent = 16;

template <typename... Parts>
absl::Status Refuse(const Parts&... parts) {
  return Error(Reason::kBadOptions, parts...);
}

template <typename Number>
absl::Status CheckRange(const char* name, Number value, Number low, Number high) {
  if (value >= low && value <= high) return absl::OkStatus();
  if (value > high) return Refuse(name, " must be at most ", high, ", but is ", value);
  return Refuse(name, " must be at least ", low, ", but is ", value);
}

absl::Status CheckPositive(const char* name, double value) {
  if (std::isfinite(value) && value > 0) return absl::OkStatus();
  return Refuse(name, " must be positive and finite, but is ", value);
}

// Refuses the first of `options` that was given.
absl::Status RefuseGiven(std::initializer_list<std::pair<const char*, bool>> options,
                         const char* because) {
  for (const auto& [name, given] : options) {
    if (given) return Refuse(name, " ", because);
  }
  return absl::OkStatus();
}

absl::Status CheckKeyOption(const char* name, bool given, const v1::Key& key) {
  const absl::Status status = given ? CheckKey(DecodeKey(key)) : absl::OkStatus();
  return status.ok() ? status : Refuse(name, ": ", status.message());
}

absl::Status CheckKeys(const v1::TableOptions& o) {
  if (o.has_end_key() && !o.end_keys().empty()) {
    return Refuse("end_key and end_keys exclude each other");
  }
  RR_RETURN_IF_ERROR(
      CheckRange<size_t>("the number of end_keys", o.end_keys_size(), 0, kMaxLeaves));
  for (const v1::Key& key : o.end_keys()) RR_RETURN_IF_ERROR(CheckKeyOption("end_keys", true, key));
  RR_RETURN_IF_ERROR(CheckKeyOption("end_key", o.has_end_key(), o.end_key()));
  RR_RETURN_IF_ERROR(CheckKeyOption("traj_key", o.has_traj_key(), o.traj_key()));
  RR_RETURN_IF_ERROR(CheckKeyOption("priority_key", o.has_priority_key(), o.priority_key()));
  RR_RETURN_IF_ERROR(CheckKeyOption("version_key", o.has_version_key(), o.version_key()));
  RR_RETURN_IF_ERROR(CheckKeyOption("init_key", !o.init_key().path().empty(), o.init_key()));
  return CheckKeyOption("truncated_key", !o.truncated_key().path().empty(), o.truncated_key());
}

// For an option that maps keys to something.
template <typename Entry>
absl::Status SortByKey(const char* name, google::protobuf::RepeatedPtrField<Entry>& entries) {
  RR_RETURN_IF_ERROR(
      WithContext(CheckRange<size_t>("the number of keys", entries.size(), 0, kMaxLeaves), name));
  std::map<Key, Entry> by_key;
  for (const Entry& entry : entries) {
    RR_RETURN_IF_ERROR(CheckKeyOption(name, true, entry.key()));
    const Key key = DecodeKey(entry.key());
    if (!by_key.emplace(key, entry).second)
      return Refuse(name, ": key ", KeyName(key), " is given twice");
  }
  entries.Clear();
  for (auto& [key, entry] : by_key) *entries.Add() = std::move(entry);
  return absl::OkStatus();
}

absl::Status SortKeys(const char* name, google::protobuf::RepeatedPtrField<v1::Key>& keys) {
  std::set<Key> sorted;
  for (const v1::Key& key : keys) {
    RR_RETURN_IF_ERROR(CheckKeyOption(name, true, key));
    sorted.insert(DecodeKey(key));
    if (sorted.size() > kMaxLeaves) return Refuse(name, " has more than ", kMaxLeaves, " keys");
  }
  keys.Clear();
  for (const Key& key : sorted) *keys.Add() = EncodeKey(key);
  return absl::OkStatus();
}

absl::Status NormalizeCompression(v1::TableOptions& o) {
  RR_RETURN_IF_ERROR(SortByKey("compression", *o.mutable_compression()));
  for (const v1::TableOptions::Compression& entry : o.compression()) {
    if (entry.codec() != v1::CODEC_LZ4 && entry.codec() != v1::CODEC_ZSTD) {
      return Refuse("compression: key ", KeyName(DecodeKey(entry.key())), " needs lz4 or zstd");
    }
  }
  return absl::OkStatus();
}

absl::Status NormalizeFrames(v1::TableOptions& o) {
  RR_RETURN_IF_ERROR(SortByKey("next_of", *o.mutable_next_of()));
  for (v1::TableOptions::NextOf& twins : *o.mutable_next_of()) {
    if (twins.of().path().empty()) twins.clear_of();
    RR_RETURN_IF_ERROR(CheckKeyOption("next_of", twins.has_of(), twins.of()));
  }
  RR_RETURN_IF_ERROR(SortByKey("frame_stack", *o.mutable_frame_stack()));
  for (const v1::TableOptions::FrameStack& stack : o.frame_stack()) {
    RR_RETURN_IF_ERROR(WithContext(
        CheckRange<int64_t>("the number of frames", stack.count(), 1, kMaxStackedFrames),
        "frame_stack: key " + KeyName(DecodeKey(stack.key()))));
  }
  return absl::OkStatus();
}

absl::Status CheckDefaults(const v1::TableOptions& o) {
  RR_RETURN_IF_ERROR(
      CheckRange<size_t>("the number of defaults", o.defaults_size(), 0, kMaxLeaves));
  std::set<Key> keys;
  size_t bytes = 0;
  for (const v1::TableOptions::Default& entry : o.defaults()) {
    RR_RETURN_IF_ERROR(CheckKeyOption("defaults", true, entry.key()));
    const Key key = DecodeKey(entry.key());
    bytes += entry.value().size();
    RR_RETURN_IF_ERROR(
        CheckRange<size_t>("the bytes of all defaults", bytes, 0, kMaxDefaultsBytes));
    if (const absl::Status status = ValueOf(entry).status(); !status.ok()) {
      return Refuse("defaults: key ", KeyName(key), ": ", status.message());
    }
    if (!keys.insert(key).second) return Refuse("defaults: key ", KeyName(key), " is given twice");
  }
  return absl::OkStatus();
}

// Those that shape a slice within its episode.
absl::Status RefuseSliceOptions(const v1::TableOptions& o, const char* because) {
  return RefuseGiven({{"truncated_key", !o.truncated_key().path().empty()},
                      {"init_key", !o.init_key().path().empty()},
                      {"strict_length=False", o.has_strict_length() && !o.strict_length()},
                      {"span", o.span_left() != 0 || o.span_right() != 0},
                      {"cross_episodes", o.cross_episodes()}},
                     because);
}

absl::Status CheckEpisodes(const v1::TableOptions& o) {
  const char* const because = "contradicts episodes=True, with which a slice is one whole episode";
  RR_RETURN_IF_ERROR(RefuseGiven({{"slice_len", o.has_slice_len()}}, because));
  return RefuseSliceOptions(o, because);
}

absl::Status RefuseBoundaryKeys(const v1::TableOptions& o, const char* because) {
  return RefuseGiven({{"end_key", o.has_end_key()},
                      {"end_keys", !o.end_keys().empty()},
                      {"traj_key", o.has_traj_key()}},
                     because);
}

absl::Status CheckTransitions(const v1::TableOptions& o) {
  RR_RETURN_IF_ERROR(
      RefuseSliceOptions(o, "needs slice_len: without it the table serves single transitions"));
  return RefuseGiven({{"pad_output", o.pad_output()},
                      {"fresh=True", o.fresh()},
                      {"fallback=\"trajectory\"", o.fallback() == v1::FALLBACK_TRAJECTORY},
                      {"fallback=\"none\"", o.fallback() == v1::FALLBACK_NONE}},
                     "needs slice_len or episodes=True: without either it serves single "
                     "transitions, and a view inherits neither from its table");
}

absl::Status CheckSizes(const v1::TableOptions& o) {
  const int64_t length = SliceLength(o);
  RR_RETURN_IF_ERROR(CheckRange<int64_t>("slice_len", length, 1, kMaxRecordsPerCall));
  RR_RETURN_IF_ERROR(CheckRange<int64_t>("stream_capacity", o.stream_capacity(), 1, kMaxCount));
  const int64_t max_records = o.has_max_records() ? o.max_records() : kMaxCount;
  RR_RETURN_IF_ERROR(CheckRange<int64_t>("max_records", max_records, 1, kMaxCount));
  if (std::min(o.stream_capacity(), max_records) < length) {
    return Refuse(max_records < length ? "max_records" : "stream_capacity", " is ",
                  std::min(o.stream_capacity(), max_records), ", less than the slice_len of ",
                  length);
  }
  if (o.has_max_bytes()) {
    RR_RETURN_IF_ERROR(CheckRange<int64_t>("max_bytes", o.max_bytes(), 1, kMaxCount));
  }
  for (const int64_t span : {o.span_left(), o.span_right()}) {
    if (span < 0 || span >= length) {
      return Refuse("span must be from 0 to slice_len - 1, which is ", length - 1, ", but is ",
                    span);
    }
  }
  return absl::OkStatus();
}

absl::Status CheckPacing(const v1::TableOptions& o) {
  RR_RETURN_IF_ERROR(CheckRange<int64_t>("min_size", o.min_size(), 0, kMaxCount));
  if (!o.has_samples_per_insert()) {
    return RefuseGiven({{"ratio_tolerance", o.has_ratio_tolerance()}}, "needs samples_per_insert");
  }
  RR_RETURN_IF_ERROR(CheckPositive("samples_per_insert", o.samples_per_insert()));
  // Multiplied by any count of records, it must stay finite.
  constexpr double kMaxRatio = 1e12;
  if (o.samples_per_insert() > kMaxRatio)
    return Refuse("samples_per_insert must be at most ", kMaxRatio);
  return CheckPositive("ratio_tolerance", o.ratio_tolerance());
}

absl::Status CheckFallback(const v1::TableOptions& o) {
  if (!v1::Fallback_IsValid(o.fallback())) {
    return Refuse("fallback ", static_cast<int>(o.fallback()), " is unknown");
  }
  if (o.fallback() == v1::FALLBACK_NONE) {
    RR_RETURN_IF_ERROR(RefuseGiven(
        {{"fresh=False", !o.fresh()}, {"pacing (samples_per_insert)", o.has_samples_per_insert()}},
        "contradicts fallback=\"none\", which serves each fresh window once and nothing else"));
  }
  if (o.fallback() == v1::FALLBACK_EPOCH) {
    RR_RETURN_IF_ERROR(RefuseGiven(
        {{"strict_length=False", !o.strict_length()}, {"span", o.span_left() + o.span_right() > 0}},
        "contradicts fallback=\"epoch\", which serves full windows only"));
  }
  if (o.fallback() != v1::FALLBACK_PRIORITY) {
    return RefuseGiven({{"priority_alpha", o.has_priority_alpha()},
                        {"priority_beta", o.has_priority_beta()},
                        {"priority_key", o.has_priority_key()}},
                       "needs fallback=\"priority\"");
  }
  if (o.span_left() > 0) {
    return Refuse(
        "fallback=\"priority\" allows a span on the right only: a slice that hangs over "
        "the left end has no first record to take its priority from");
  }
  RR_RETURN_IF_ERROR(CheckRange<double>("priority_alpha", o.priority_alpha(), 0, kMaxExponent));
  return CheckRange<double>("priority_beta", o.priority_beta(), 0, kMaxExponent);
}

}  // namespace

void FillDefaults(v1::TableOptions& o) {
  const bool has_marks = o.has_slice_len() && !o.cross_episodes();
  if (!o.has_strict_length()) o.set_strict_length(true);
  if (!o.has_fresh()) o.set_fresh(!ServesTransitions(o) && o.fallback() != v1::FALLBACK_EPOCH);
  if (o.fallback() == v1::FALLBACK_UNSPECIFIED) {
    o.set_fallback(HasBoundaries(o) ? v1::FALLBACK_TRAJECTORY : v1::FALLBACK_WINDOW);
  }
  if (!o.has_truncated_key()) {
    *o.mutable_truncated_key() = EncodeKey(has_marks ? Key{"next", "truncated"} : Key{});
  }
  if (!o.has_init_key()) *o.mutable_init_key() = EncodeKey(has_marks ? Key{"is_init"} : Key{});
  if (o.has_samples_per_insert() && !o.has_ratio_tolerance()) {
    o.set_ratio_tolerance(kMaxPacedRecords * std::max(1.0, o.samples_per_insert()));
  }
  if (o.fallback() == v1::FALLBACK_PRIORITY) {
    if (!o.has_priority_alpha()) o.set_priority_alpha(0.6);
    if (!o.has_priority_beta()) o.set_priority_beta(0.4);
  }
}

absl::StatusOr<v1::TableOptions> NormalizeOptions(v1::TableOptions options) {
  const auto& unknown = v1::TableOptions::GetReflection()->GetUnknownFields(options);
  if (!unknown.empty()) {
    return Refuse("option number ", unknown.field(0).number(), " needs a newer daemon");
  }
  options.DiscardUnknownFields();
  RR_RETURN_IF_ERROR(CheckKeys(options));
  RR_RETURN_IF_ERROR(NormalizeCompression(options));
  RR_RETURN_IF_ERROR(NormalizeFrames(options));
  RR_RETURN_IF_ERROR(SortKeys("ragged", *options.mutable_ragged()));
  RR_RETURN_IF_ERROR(SortKeys("json", *options.mutable_json()));
  RR_RETURN_IF_ERROR(CheckDefaults(options));
  if (options.episodes()) RR_RETURN_IF_ERROR(CheckEpisodes(options));
  if (ServesTransitions(options)) RR_RETURN_IF_ERROR(CheckTransitions(options));
  if (options.cross_episodes()) {
    RR_RETURN_IF_ERROR(
        RefuseBoundaryKeys(options, "contradicts cross_episodes, with which only gaps cut slices"));
  }
  FillDefaults(options);
  if (options.pad_output() && options.strict_length() && !options.episodes()) {
    return Refuse("pad_output needs strict_length=False");
  }
  RR_RETURN_IF_ERROR(CheckSizes(options));
  RR_RETURN_IF_ERROR(CheckPacing(options));
  RR_RETURN_IF_ERROR(CheckFallback(options));
  RR_RETURN_IF_ERROR(CheckQueueOptions(options));
  return options;
}

absl::StatusOr<Tensor> ValueOf(const v1::TableOptions::Default& entry) {
  v1::Tensor message;
  message.set_dtype(entry.dtype());
  *message.mutable_shape() = entry.shape();
  message.set_size(entry.value().size());
  return DecodeTensor(message, Bytes::Own(entry.value()));
}

uint64_t Fingerprint(v1::TableOptions options) {
  std::sort(options.mutable_defaults()->begin(), options.mutable_defaults()->end(),
            [](const auto& a, const auto& b) { return DecodeKey(a.key()) < DecodeKey(b.key()); });
  const std::string bytes = options.SerializeAsString();
  return XXH3_64bits(bytes.data(), bytes.size());
}

int64_t RecordsWhenFull(const v1::TableOptions& options, size_t streams) {
  const double records =
      static_cast<double>(options.stream_capacity()) * static_cast<double>(streams);
  const int64_t limit = options.has_max_records() ? options.max_records() : kMaxCount;
  return static_cast<int64_t>(std::min(records, static_cast<double>(limit)));
}

int64_t BytesWhenFull(const v1::TableOptions& options, size_t streams, size_t record_bytes) {
  const double bytes =
      static_cast<double>(RecordsWhenFull(options, streams)) * static_cast<double>(record_bytes);
  const double limit = options.has_max_bytes() ? static_cast<double>(options.max_bytes()) : bytes;
  return static_cast<int64_t>(std::min({bytes, limit, 0x1p50}));
}

}  // namespace replayring
