#include "server/transport/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/exposer.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>

#include <exception>
#include <limits>
#include <map>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "server/persistence/persistence.h"

namespace replayring {
namespace {

using prometheus::ClientMetric;
using prometheus::MetricFamily;
using prometheus::MetricType;
using Labels = std::vector<ClientMetric::Label>;

// The figures of one scrape.
class Figures {
 public:
  // A name that ends in _total is a counter's.
  template <typename Number>
  void Add(const char* name, const char* help, Number value, Labels labels = {}) {
    const bool counts = absl::EndsWith(name, "_total");
    ClientMetric& metric =
        New(name, help, counts ? MetricType::Counter : MetricType::Gauge, std::move(labels));
    (counts ? metric.counter.value : metric.gauge.value) = static_cast<double>(value);
  }

  void AddAges(const char* name, const char* help, const AgeHistogram& ages, Labels labels) {
    ClientMetric::Histogram& histogram =
        New(name, help, MetricType::Histogram, std::move(labels)).histogram;
    for (size_t i = 0; i < ages.slices.size(); ++i) {
      const bool is_last = i == AgeHistogram::kUpperSeconds.size();
      histogram.bucket.push_back(
          {histogram.sample_count += ages.slices[i],
           is_last ? std::numeric_limits<double>::infinity() : AgeHistogram::kUpperSeconds[i]});
    }
    histogram.sample_sum = ages.total_seconds;
  }

  std::vector<MetricFamily> Take() && {
    std::vector<MetricFamily> families;
    families.reserve(families_.size());
    for (auto& [name, family] : families_) families.push_back(std::move(family));
    return families;
  }

 private:
  ClientMetric& New(const char* name, const char* help, MetricType type, Labels labels) {
    MetricFamily& family =
        families_.try_emplace(name, MetricFamily{absl::StrCat("replayring_", name), help, type})
            .first->second;
    ClientMetric& metric = family.metric.emplace_back();
    metric.label = std::move(labels);
    return metric;
  }

  std::map<std::string, MetricFamily> families_;
};

double ReplayRatio(const v1::TableStats& stats) {
  return static_cast<double>(stats.sampled()) /
         static_cast<double>(std::max<int64_t>(stats.inserted(), 1));
}

// Views have series of their own. A `view` label on a table's would multiply every sum over them.
void AddView(const v1::TableStats& stats, const v1::TableOptions& options, const AgeHistogram& ages,
             const Labels& labels, Figures& figures) {
  const auto add = [&](const char* name, const char* help, auto value) {
    figures.Add(name, help, value, labels);
  };
  add("view_sampled_records_total", "Records sampled.", stats.sampled());
  add("view_replay_ratio", "Records sampled for each one written.", ReplayRatio(stats));
  if (options.has_samples_per_insert())
    add("view_target_replay_ratio", "The view's samples_per_insert.", options.samples_per_insert());
  for (const auto& [kind, slices] :
       {std::pair("fresh", stats.fresh_served()), std::pair("fallback", stats.fallback_served())}) {
    figures.Add("view_slices_total", "Slices served.", slices,
                {labels[0], labels[1], {"kind", kind}});
  }
  add("view_queued_windows", "Fresh windows or episodes that wait to be served.",
      stats.fresh_queued());
  add("view_dropped_windows_total", "Fresh windows or episodes lost unseen.",
      stats.fresh_dropped());
  add("view_waiting_samplers", "Samples that wait now.", stats.waiting_samplers());
  add("view_wait_seconds_total", "Time during which at least one sample waited.",
      stats.sampler_wait_seconds());
  if (stats.has_epoch()) {
    add("view_epoch", "The number of the last epoch that has begun.", stats.epoch());
    add("view_epoch_left", "The slices that it has yet to serve.", stats.epoch_left());
  }
  if (stats.has_queue()) {
    const v1::TableStats::Queue& queue = stats.queue();
    add("view_awaited_units", "Units that wait for the view that this one follows.",
        queue.awaited());
    add("view_leased_units", "Units that are served and not yet acknowledged.", queue.leased());
    add("view_finished_units_total", "Units finished.", queue.finished());
    add("view_redelivered_units_total", "Times that a unit was served again.", queue.redelivered());
    add("view_given_up_units_total", "Units dropped after max_deliveries.", queue.given_up());
    add("view_stale_units_total", "Units dropped for a sample's min_version.",
        queue.stale_dropped());
    add("view_blocked_writers", "Writes that wait for this view now.", queue.blocked_writers());
  }
  figures.AddAges("view_sampled_age_seconds",
                  "Time since the last record of a sampled slice arrived.", ages, labels);
}

void AddTable(Table& table, Figures& figures) {
  const v1::TableStats stats = table.Stats();
  const v1::TableInfo info = table.Describe();
  std::map<std::string, AgeHistogram> ages = table.SampledAges();
  const Labels labels = {{"table", table.name()}};
  const auto add = [&](const char* name, const char* help, auto value) {
    figures.Add(name, help, value, labels);
  };
  const auto add_pair = [&](const char* name, const char* help, const char* label,
                            const char* first, auto first_value, const char* second,
                            auto second_value) {
    figures.Add(name, help, first_value, {labels[0], {label, first}});
    figures.Add(name, help, second_value, {labels[0], {label, second}});
  };
  add("table_records", "Records held.", stats.size());
  add("table_capacity_records", "The most records that the streams can hold.", stats.capacity());
  add("table_bytes", "Bytes of the records held.", stats.bytes());
  add("table_streams", "Streams.", stats.streams());
  add("table_inserted_records_total", "Records written.", stats.inserted());
  add("table_sampled_records_total", "Records sampled.", stats.sampled());
  add("table_replay_ratio", "Records sampled for each one written, since the table was empty.",
      ReplayRatio(stats));
  if (info.options().has_samples_per_insert()) {
    add("table_target_replay_ratio", "The table's samples_per_insert.",
        info.options().samples_per_insert());
  }
  add_pair("table_slices_total", "Slices served.", "kind", "fresh", stats.fresh_served(),
           "fallback", stats.fallback_served());
  add("table_queued_windows", "Fresh windows that wait to be served.", stats.fresh_queued());
  add("table_dropped_windows_total", "Fresh windows overwritten unseen.", stats.fresh_dropped());
  add_pair("table_waiting_calls", "Calls that wait now.", "side", "sampler",
           stats.waiting_samplers(), "writer", stats.waiting_writers());
  add_pair("table_wait_seconds_total", "Time during which at least one call waited.", "side",
           "sampler", stats.sampler_wait_seconds(), "writer", stats.writer_wait_seconds());
  add("table_refused_writes_total", "Writes refused for lack of memory or disk.",
      stats.writes_refused());
  figures.AddAges("table_sampled_age_seconds",
                  "Time since the last record of a sampled slice arrived.", ages[kDefaultView],
                  labels);

  AddView(stats, info.options(), ages[kDefaultView], {labels[0], {"view", kDefaultView}}, figures);
  std::map<std::string, const v1::TableOptions*> options;
  for (const v1::ViewInfo& view : info.views()) options[view.name()] = &view.options();
  for (const v1::TableStats& view : stats.views()) {
    // It may have been dropped between the two calls above.
    if (!options.contains(view.name())) continue;
    AddView(view, *options[view.name()], ages[view.name()], {labels[0], {"view", view.name()}},
            figures);
  }
}

// Reads the daemon when it is scraped, so a dropped table leaves no series behind.
class DaemonCollector final : public prometheus::Collectable {
 public:
  explicit DaemonCollector(const Daemon& daemon) : daemon_(daemon) {}

  std::vector<MetricFamily> Collect() const override {
    Figures figures;
    const MemoryBudget& budget = daemon_.environment.pool.budget();
    const bool ready = daemon_.catalog.status().ok();
    figures.Add("ready", "0 while the daemon starts, recovers or stops.", ready);
    figures.Add("draining", "1 if the shard takes no new streams.", daemon_.catalog.draining());
    figures.Add("memory_used_bytes", "Memory that counts against the limit.", budget.used());
    figures.Add("memory_limit_bytes", "The limit. Growth stops at 90% of it.", budget.limit());
    figures.Add("connections", "Open file descriptors, nearly all of which are connections.",
                ConnectionLimit::CountOpen());
    figures.Add("connections_limit", "The descriptors that connections may take.",
                ConnectionLimit::Allowed());
    figures.Add("connections_refused_total", "Connections refused for lack of descriptors.",
                daemon_.connections.refused());
    if (ready && daemon_.persistence != nullptr) {
      figures.Add("data_folder_failing", "1 if the data folder is full, fails or has lost files.",
                  daemon_.persistence->is_folder_failing());
      figures.Add("durability_lag_seconds",
                  "The wait of the oldest change that is not yet on disk.",
                  daemon_.environment.journal->LagSeconds());
      figures.Add("checkpoint_failing", "1 if the last checkpoint failed.",
                  daemon_.persistence->last_checkpoint_failed());
    }
    for (const auto& table : daemon_.catalog.List()) AddTable(*table, figures);
    return std::move(figures).Take();
  }

 private:
  const Daemon& daemon_;
};

class PrometheusMetrics final : public Metrics {
 public:
  PrometheusMetrics(const std::string& address, Daemon& daemon)
      : collector_(std::make_shared<DaemonCollector>(daemon)), exposer_(address) {
    exposer_.RegisterCollectable(registry_);
    exposer_.RegisterCollectable(collector_);
    address_ = absl::StrCat(address.substr(0, address.rfind(':')), ":",
                            exposer_.GetListeningPorts().at(0));
  }

  std::string address() const override { return address_; }

  Gate::Observer ObserverOf(const char* method) override {
    const prometheus::Histogram::BucketBoundaries seconds = {1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03,
                                                             0.1,  0.3,  1,    3,    10};
    // A Write call lasts as long as its writer.
    prometheus::Histogram* durations = absl::string_view(method) == "Write"
                                           ? nullptr
                                           : &durations_.Add({{"method", method}}, seconds);
    prometheus::Counter& successes = calls_.Add({{"method", method}, {"outcome", "OK"}});
    return [this, method, durations, &successes](const absl::Status& status, double elapsed) {
      if (durations != nullptr) durations->Observe(elapsed);
      if (status.ok()) return successes.Increment();
      const std::optional<Reason> reason = ReasonOf(status);
      const std::string outcome =
          reason ? std::string(ReasonName(*reason)) : absl::StatusCodeToString(status.code());
      calls_.Add({{"method", method}, {"outcome", outcome}}).Increment();
    };
  }

 private:
  std::string address_;
  const std::shared_ptr<prometheus::Registry> registry_ = std::make_shared<prometheus::Registry>();
  prometheus::Family<prometheus::Counter>& calls_ =
      prometheus::BuildCounter()
          .Name("replayring_calls_total")
          .Help("Calls that have ended, by OK or their error's reason.")
          .Register(*registry_);
  prometheus::Family<prometheus::Histogram>& durations_ =
      prometheus::BuildHistogram()
          .Name("replayring_call_duration_seconds")
          .Help("Time until the reply was ready to send, with any wait.")
          .Register(*registry_);
  const std::shared_ptr<DaemonCollector> collector_;
  // Last, so that its threads end first.
  prometheus::Exposer exposer_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Metrics>> Metrics::Start(const std::string& address,
                                                        Daemon& daemon) {
  try {
    return std::make_unique<PrometheusMetrics>(address, daemon);
  } catch (const std::exception& error) {
    // CivetWeb gives the same message for every failure.
    const char* cause =
        absl::StartsWith(address, "[")
            ? "this build's HTTP library, CivetWeb, has no IPv6; give an IPv4 address"
            : error.what();
    return absl::UnavailableError(
        absl::StrCat("cannot serve metrics on ", Quote(address), ": ", cause));
  }
}

}  // namespace replayring
