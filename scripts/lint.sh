# shellcheck shell=bash
# ./run lint

: "${cache:?is set by setup.sh}"
# The third has the header that tells AddressSanitizer of our arena.
need_packages clang-format-19 clang-tidy-19 libclang-rt-19-dev shellcheck git
build_preset release replayring_stubs replayring_format
use_python test
use_go
use_buf

sources '*.cc' '*.h' | xargs clang-format-19 --dry-run --Werror
sources '*.sh' run .ci/run | xargs shellcheck --external-sources
python scripts/layers.py
ruff format --check --quiet
ruff check --quiet
mypy --cache-dir "$cache/mypy"
lint-imports --no-cache --no-logo

(
  cd client/go || exit
  [[ -z $(gofmt -l . | tee /dev/stderr) ]]
  go vet ./...
  "$(go_tool staticcheck)" ./...
)

buf lint proto
buf breaking proto --against proto/baseline.binpb
stubs=$(mktemp -d)
trap 'rm -rf "$stubs"' EXIT
generate_python_stubs "$stubs"
generate_go_stubs "$stubs"
if ! diff --brief --exclude=__init__.py --exclude=__pycache__ {"$stubs",client/python}/replayring/v1 ||
  ! diff --brief {"$stubs",client/go}/v1; then
  say "the stubs do not match proto/; ./run format regenerates them"
  exit 1
fi

python scripts/tidy.py build "$cache/clang-tidy"
