#include "server/cli/logging.h"

#include <spdlog/pattern_formatter.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

#if __has_include(<absl/log/log_sink_registry.h>)
#include <absl/log/globals.h>
#include <absl/log/initialize.h>
#include <absl/log/log_sink_registry.h>
#endif
#if __has_include(<google/protobuf/stubs/logging.h>)
#include <google/protobuf/stubs/logging.h>
#endif
#include <grpc/support/log.h>

#include "absl/time/clock.h"
#include "server/cli/json.h"
#include "server/runtime/log_limiter.h"

namespace replayring {
namespace {

class JsonMessage final : public spdlog::custom_flag_formatter {
 public:
  void format(const spdlog::details::log_msg& message, const std::tm& /*time*/,
              spdlog::memory_buf_t& out) override {
    const std::string quoted = JsonString({message.payload.data(), message.payload.size()});
    out.append(quoted.data(), quoted.data() + quoted.size());
  }
  std::unique_ptr<custom_flag_formatter> clone() const override {
    return std::make_unique<JsonMessage>();
  }
};

// A client can make a library complain at will, such as with a failed handshake.
void LogForLibrary(absl::string_view file, int line, absl::string_view message) {
  static auto& limiter = *new LogLimiter();
  if (const auto suffix =
          limiter.Admit(absl::StrCat(file, line), absl::ToUnixMicros(absl::Now()))) {
    spdlog::warn("gRPC: {}{}", Quote(message), *suffix);
  }
}

// Older releases of gRPC and protobuf each have a log of their own, and newer ones use Abseil's.
void CaptureLibraryLogs() {
#if __has_include(<absl/log/log_sink_registry.h>)
  struct Sink final : absl::LogSink {
    void Send(const absl::LogEntry& entry) override {
      LogForLibrary(entry.source_filename(), entry.source_line(), entry.text_message());
    }
  };
  absl::InitializeLog();
  absl::SetMinLogLevel(absl::LogSeverityAtLeast::kWarning);
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);
  absl::AddLogSink(new Sink());
#endif
#ifdef GPR_ASSERT
  gpr_set_log_function(
      [](gpr_log_func_args* entry) { LogForLibrary(entry->file, entry->line, entry->message); });
#endif
#if __has_include(<google/protobuf/stubs/logging.h>)
  google::protobuf::SetLogHandler(
      [](google::protobuf::LogLevel /*level*/, const char* file, int line,
         const std::string& message) { LogForLibrary(file, line, message); });
#endif
}

}  // namespace

void SetUpLogging(bool as_json) {
  // Never destroyed: gRPC's threads may still log while the process exits.
  static const auto& logger = *new auto(spdlog::stderr_color_mt("replayring"));
  auto formatter = std::make_unique<spdlog::pattern_formatter>();
  formatter->add_flag<JsonMessage>('*').set_pattern(
      as_json ? R"({"time":"%Y-%m-%dT%H:%M:%S.%e%z","level":"%l","message":%*})"
              : "%Y-%m-%dT%H:%M:%S.%e%z %^%l%$ %v");
  logger->set_formatter(std::move(formatter));
  spdlog::set_default_logger(logger);
  CaptureLibraryLogs();
}

}  // namespace replayring
