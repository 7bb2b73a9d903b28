#include "server/cli/yaml.h"

#include <set>
#include <sstream>

#include "absl/strings/match.h"
#include "yaml-cpp/eventhandler.h"

namespace replayring {
namespace {

// Notes where a document has anything in it.
struct ContentFinder final : YAML::EventHandler {
  void OnDocumentStart(const YAML::Mark& /*mark*/) override {}
  void OnDocumentEnd() override {}
  void OnNull(const YAML::Mark& /*mark*/, YAML::anchor_t /*anchor*/) override {}
  void OnAlias(const YAML::Mark& /*mark*/, YAML::anchor_t /*anchor*/) override {}
  void OnScalar(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t /*anchor*/,
                const std::string& /*value*/) override {
    if (line == 0) line = mark.line + 1;
  }
  void OnSequenceStart(const YAML::Mark& /*mark*/, const std::string& /*tag*/,
                       YAML::anchor_t /*anchor*/, YAML::EmitterStyle::value /*style*/) override {}
  void OnSequenceEnd() override {}
  void OnMapStart(const YAML::Mark& /*mark*/, const std::string& /*tag*/, YAML::anchor_t /*anchor*/,
                  YAML::EmitterStyle::value /*style*/) override {}
  void OnMapEnd() override {}

  int line = 0;
};

// YAML::Load would ignore later documents, and YAML::LoadAll never returns on a stray comma.
absl::Status CheckOneDocument(const std::string& text) {
  constexpr int kMaxEmptyDocuments = 8;
  std::istringstream input(text);
  YAML::Parser parser(input);
  ContentFinder first;
  parser.HandleNextDocument(first);
  ContentFinder later;
  for (int count = 0; parser.HandleNextDocument(later); ++count) {
    if (later.line > 0)
      return absl::InvalidArgumentError(
          absl::StrCat("line ", later.line, ": a second YAML document"));
    if (count == kMaxEmptyDocuments)
      return absl::InvalidArgumentError("it is not valid YAML: look for a stray comma");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<YAML::Node> ParseYaml(const std::string& text) {
  try {
    RR_RETURN_IF_ERROR(CheckOneDocument(text));
    return YAML::Load(text);
  } catch (const YAML::Exception& error) {
    const char* hint = absl::StrContains(text, "\xC2\xA0") ? "; it has a no-break space"
                       : absl::StrContains(text, "\n\t")   ? "; indent with spaces, not tabs"
                                                           : "";
    return absl::InvalidArgumentError(absl::StrCat(
        "line ", error.mark.line + 1, ": it is not valid YAML: ", Quote(error.msg), hint));
  }
}

absl::Status AtLine(const YAML::Node& node, const absl::Status& status) {
  return node.Mark().is_null() ? status
                               : WithContext(status, absl::StrCat("line ", node.Mark().line + 1));
}

absl::Status Expected(absl::string_view what, absl::string_view text) {
  return absl::InvalidArgumentError(absl::StrCat("expected ", what, ", not ", Quote(text)));
}

absl::StatusOr<bool> ParseBool(const std::string& text) {
  bool value = false;
  if (YAML::convert<bool>::decode(YAML::Node(text), value)) return value;
  return Expected("true or false", text);
}

bool IsPlainWord(const YAML::Node& node, absl::string_view word) {
  const bool is_quoted = node.Tag() == "!";
  return !is_quoted && absl::EqualsIgnoreCase(node.Scalar(), word);
}

absl::StatusOr<std::vector<YamlEntry>> EntriesOf(const YAML::Node& node, absl::string_view what,
                                                 bool takes_lists) {
  std::vector<YamlEntry> entries;
  if (node.IsNull()) return entries;
  if (!node.IsMap())
    return AtLine(node,
                  absl::InvalidArgumentError(absl::StrCat("expected ", what, ", as NAME: VALUE")));
  std::set<std::string> seen;
  for (const auto& entry : node) {
    const bool is_list = takes_lists && entry.first.IsSequence() && entry.first.size() > 0;
    if (!is_list && !entry.first.IsScalar())
      return AtLine(entry.first, absl::InvalidArgumentError("expected a name; put it in quotes"));
    if (!is_list && !seen.insert(entry.first.Scalar()).second) {
      return AtLine(entry.first,
                    absl::InvalidArgumentError(Quote(entry.first.Scalar()) + " is given twice"));
    }
    entries.push_back({entry.first.Scalar(), entry.first, entry.second});
  }
  return entries;
}

absl::StatusOr<std::string> ScalarOf(const YAML::Node& node) {
  if (node.IsScalar()) return node.Scalar();
  return absl::InvalidArgumentError(node.IsNull() ? "it needs a value" : "expected one value");
}

absl::StatusOr<std::vector<std::string>> ScalarsOf(const YAML::Node& node) {
  std::vector<std::string> values;
  if (!node.IsSequence()) {
    RR_ASSIGN_OR_RETURN(values.emplace_back(), ScalarOf(node));
    return values;
  }
  for (const YAML::Node& element : node) {
    RR_ASSIGN_OR_RETURN(values.emplace_back(), ScalarOf(element));
  }
  return values;
}

}  // namespace replayring
