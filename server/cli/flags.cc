#include "server/cli/flags.h"

#include <unistd.h>

#include <cstring>
#include <span>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "common/base/units.h"
#include "server/cli/config_file.h"
#include "server/cli/text_file.h"

namespace replayring {
namespace {

constexpr char kPrefix[] = "REPLAYRING_";

// Turns a size with a unit into plain digits.
std::string ExpandSize(std::string& text) {
  const absl::StatusOr<int64_t> size = ParseSize(text);
  if (!size.ok()) return std::string(size.status().message());
  text = std::to_string(*size);
  return *size >= (1 << 20) ? "" : "it must be at least 1MiB; give a unit, as in 8GiB";
}

std::string Trim(std::string& text) {
  absl::StripAsciiWhitespace(&text);
  return "";
}

template <typename Value>
CLI::Option* Define(CLI::App& command, const std::string& flag, const char* kind, Value& value,
                    const char* help) {
  return command.add_option(flag, value, help)->type_name(kind);
}

CLI::Option* DefineList(CLI::App& command, const char* flag, std::vector<std::string>& values,
                        const char* help) {
  return Define(command, flag, "ADDR,...", values, help)
      ->delimiter(',')
      ->allow_extra_args(false)
      ->transform(CLI::Validator(Trim, ""));
}

// Gives each flag from the `first` on a variable, once the command is chosen. CLI11 would otherwise
// read those of every command, and over the flags of this one.
void NameVariables(CLI::App& command, size_t first) {
  command.preparse_callback([options = command.get_options(), first](size_t /*arguments*/) {
    for (CLI::Option* option : std::span(options).subspan(first)) {
      option->envname(kPrefix + absl::AsciiStrToUpper(
                                    absl::StrReplaceAll(option->get_single_name(), {{"-", "_"}})));
    }
  });
}

absl::Status Apply(const Config::Setting& setting, CLI::Option& option) {
  if (option.count() > 0) return absl::OkStatus();
  if (setting.values.size() > 1 && option.get_delimiter() == 0)
    return absl::InvalidArgumentError("expected one value");
  try {
    option.add_result(setting.values)->run_callback();
    return absl::OkStatus();
  } catch (const CLI::ConversionError&) {
    const char* expected = option.get_expected_min() == 0 ? "true or false" : "a whole number";
    return absl::InvalidArgumentError(
        absl::StrCat("expected ", expected, ", not ", Quote(setting.values[0])));
  } catch (const CLI::Error& error) {
    return absl::InvalidArgumentError(absl::StripPrefix(error.what(), option.get_name() + ": "));
  }
}

absl::Status ApplyText(const std::string& text, CLI::App& serve, ServeOptions& options) {
  std::vector<std::string> flags;
  for (const CLI::Option* option : serve.get_options()) {
    if (option != serve.get_help_ptr() && option->get_single_name() != "config")
      flags.push_back(option->get_single_name());
  }
  RR_ASSIGN_OR_RETURN(Config config, ParseConfig(text, flags));
  for (const Config::Setting& setting : config.settings) {
    RR_RETURN_IF_ERROR(WithContext(Apply(setting, *serve.get_option("--" + setting.name)),
                                   absl::StrCat("line ", setting.line, ": ",
                                                absl::StrReplaceAll(setting.name, {{"-", "_"}}))));
  }
  options.tables = std::move(config.tables);
  return absl::OkStatus();
}

// `flag` turns it on, and begins the names of the others.
void DefineOutgoingTls(CLI::App& command, const std::string& flag, OutgoingTls& tls) {
  command.add_flag(flag, tls.is_on, "Reach the daemons with TLS. The flags below imply it.");
  Define(command, flag + "-ca", "FILE", tls.given.ca,
         "Vouches for the daemons. Default: the system's roots.");
  Define(command, flag + "-cert", "FILE", tls.given.cert,
         "The certificate to show them, for mutual TLS.");
  Define(command, flag + "-key", "FILE", tls.given.key, "Its key.");
  Define(command, flag + "-server-name", "HOST", tls.given.server_name,
         "The name in their certificates, if not that in their addresses.");
}

void DefineListening(CLI::App& command, ListenOptions& options) {
  DefineList(command, "--listen", options.listen,
             "HOST:PORT or unix:PATH; port 0 picks a free one. May be repeated.")
      ->default_str(options.listen[0]);
  DefineMemoryLimit(command, options.memory_limit);
  Define(command, "--metrics-listen", "ADDR", options.metrics_listen,
         "Serve Prometheus metrics at http://ADDR/metrics.");
  Define(command, "--health-listen", "ADDR", options.health_listen,
         "Also serve gRPC health here, without TLS or tokens.");
  Define(command, "--tls-cert", "FILE", options.secrets.tls_cert,
         "A PEM certificate chain, for TLS.");
  Define(command, "--tls-key", "FILE", options.secrets.tls_key, "Its PEM key.");
  Define(command, "--tls-client-ca", "FILE", options.secrets.tls_client_ca,
         "Admit only clients with a certificate from this authority.");
  command.add_flag("--allow-insecure", options.allow_insecure,
                   "Listen beyond loopback without tokens or client certificates.");
  Define(command, "--log-format", "", options.log_format, "Of the log on standard error.")
      ->transform(CLI::IsMember({"text", "json"}, CLI::ignore_case))
      ->capture_default_str();
  command.add_flag("--stop-with-stdin", options.stop_with_stdin,
                   "Stop when standard input closes, so as not to outlive a parent process.");
}

}  // namespace

void DefineMemoryLimit(CLI::App& command, std::optional<int64_t>& limit) {
  Define(command, "--memory-limit", "SIZE", limit,
         "Such as 8GiB. Default: 80% of the cgroup's or the host's memory.")
      ->transform(CLI::Validator(ExpandSize, ""));
  NameVariables(command, command.get_options().size() - 1);
}

void DefineDuration(CLI::App& command, const std::string& flag, absl::Duration& duration,
                    const std::string& preset, const std::string& help) {
  duration = *ParseDuration(preset);
  const auto set = [&duration, flag](const std::string& text) {
    const absl::StatusOr<absl::Duration> parsed = ParseDuration(text);
    if (!parsed.ok()) throw CLI::ValidationError(flag, std::string(parsed.status().message()));
    if (*parsed == absl::ZeroDuration()) throw CLI::ValidationError(flag, "it must be more than 0");
    duration = *parsed;
  };
  command.add_option_function<std::string>(flag, set, help)->type_name("TIME")->default_str(preset);
}

void DefineOption(CLI::App& command, const TableSetting& setting, OptionFlags& options) {
  const auto set = [&options, name = setting.name](const std::string& text) {
    options[name] = text;
  };
  const std::string flag = "--" + absl::StrReplaceAll(setting.name, {{"_", "-"}});
  command.add_option_function<std::string>(flag, set, setting.help)->type_name(setting.kind);
}

void DefineOptions(CLI::App& command, SettingScope scope, OptionFlags& options) {
  for (const TableSetting& setting : TableSettings(scope)) DefineOption(command, setting, options);
  command.footer("A KEY is a name, or a list such as '[next, done]' for a nested one.");
}

void DefineChanges(CLI::App& command, SettingScope scope, OptionFlags& options,
                   std::vector<std::string>& resets) {
  DefineOptions(command, scope, options);
  DefineList(command, "--reset", resets, "Put these options back to their defaults.")
      ->type_name("OPTION,...");
}

void DefineRemote(CLI::App& command, RemoteOptions& options) {
  const size_t first = command.get_options().size();
  command.option_defaults()->group("Connection");
  DefineList(command, "--address", options.addresses,
             "A daemon, any one of several shards, or all in order.")
      ->default_str(options.addresses[0]);
  Define(command, "--token", "TOKEN", options.token,
         "Others can see a command line, so prefer the variable.");
  Define(command, "--token-file", "FILE", options.token_file,
         "One token, or a daemon's token file.");
  DefineOutgoingTls(command, "--tls", options.tls);
  DefineDuration(command, "--timeout", options.timeout, "5s", "How long to wait for the daemons.");
  NameVariables(command, first);
}

void DefineServe(CLI::App& command, ServeOptions& options) {
  const size_t first = command.get_options().size();
  command
      .add_option("--config",
                  "YAML with any of these flags, and `tables`. Flags come first, then variables, "
                  "then the file.")
      ->type_name("FILE");
  DefineListening(command, options);
  Define(command, "--data-dir", "DIR", options.data_dir,
         "Keep the data in this folder. Default: in memory only.");
  DefineDuration(command, "--checkpoint-interval", options.checkpoint_interval, "5m",
                 "How often updates, priorities and parameters are saved.");
  Define(command, "--shard-index", "N", options.shard_index,
         "This daemon's place in --shards, from 0.");
  DefineList(command, "--shards", options.shards, "All shards in order, as clients reach them.");
  Define(command, "--token-file", "FILE", options.secrets.tokens,
         "One `ROLE TOKEN [TABLE,...]` a line; ROLE is actor, learner or admin.");
  NameVariables(command, first);
}

void DefineGateway(CLI::App& command, GatewayOptions& options) {
  const size_t first = command.get_options().size();
  DefineList(command, "--shards", options.shards, "Any one of the shards, or all in order.");
  DefineListening(command, options);
  DefineOutgoingTls(command, "--shard-tls", options.shard_tls);
  NameVariables(command, first);
}

absl::Status ApplyConfig(CLI::App& serve, ServeOptions& options) {
  if (serve.count("--config") == 0) return absl::OkStatus();
  const auto path = serve["--config"]->as<std::string>();
  RR_ASSIGN_OR_RETURN(const std::string text, ReadTextFile(path));
  return WithContext(ApplyText(text, serve, options), Quote(path));
}

absl::Status CheckVariables(const CLI::App& command) {
  std::vector<std::string> known;
  for (const CLI::Option* option : command.get_options()) known.push_back(option->get_envname());
  for (char** variable = environ; *variable != nullptr; ++variable) {
    const std::string name(*variable, std::strcspn(*variable, "="));
    // The other commands take REPLAYRING_TLS_CA, which is a near miss of REPLAYRING_TLS_CERT.
    if (!absl::StartsWith(name, kPrefix) || std::ranges::count(known, name) > 0 ||
        name == "REPLAYRING_TLS_CA")
      continue;
    if (const std::string suggestion = SuggestName(name, known, 2); !suggestion.empty()) {
      return absl::InvalidArgumentError(
          absl::StrCat("there is no variable ", Quote(name), suggestion));
    }
  }
  return absl::OkStatus();
}

absl::Status CheckLeftovers(const CLI::App& command) {
  const std::vector<const CLI::App*> commands = command.get_subcommands({});
  std::vector<std::string> left = command.remaining();
  // What follows it is a name, even if that looks like a flag.
  std::erase(left, "--");
  if (left.empty()) {
    if (!command.get_subcommands().empty()) return CheckLeftovers(*command.get_subcommands()[0]);
    return commands.empty()
               ? absl::OkStatus()
               : absl::InvalidArgumentError("a command is needed\n\n" + command.help());
  }
  std::vector<std::string> known;
  for (const CLI::Option* option : command.get_options()) {
    known.push_back(option->get_name());
    // CLI11 takes the next flag for a missing value, and then that flag's own value is left over.
    const auto is_flag = [](const std::string& value) { return absl::StartsWith(value, "--"); };
    if (option->nonpositional() && std::ranges::any_of(option->results(), is_flag))
      return absl::InvalidArgumentError(option->get_name() + " needs a value");
  }
  for (const CLI::App* child : commands) known.push_back(child->get_name());
  // What follows "=" may be a token.
  const std::string word = left[0].substr(0, left[0].find('='));
  return absl::InvalidArgumentError(
      absl::StrCat(command.get_name(), " does not take ", Quote(word), SuggestName(word, known)));
}

}  // namespace replayring
