# shellcheck shell=bash
# ./run bench: builds our programs, installs the peers and runs the benchmarks.

: "${root:?is set by ./run}" "${cache:?is set by setup.sh}"

# Release 0.1.0, which some targets are relative to.
first_release=fb2d32faa28ce49d6cbe47bbb17ead7b7953d3d0

# Leaves a commit's source in a folder, with its daemon at build/bin/replayring.
build_commit() {
  local commit=$1 folder=$2
  [[ -x $folder/build/bin/replayring ]] && return
  say "building the daemon of ${commit:0:7} into $folder"
  mkdir -p "$folder"
  git archive "$commit" | tar --extract --directory "$folder"
  (cd "$folder" && cmake --preset release --log-level=WARNING >/dev/null)
  ninja -C "$folder/build" -j "$(nproc)" replayring
}

groups=" "
for argument in "$@"; do
  [[ $argument != -* ]] || break
  groups+="$argument "
done

# Whether a group is to run. What only some groups need is installed only for them.
runs() { [[ $groups == " " || $groups == *" $1 "* ]]; }

build_preset release replayring bench_peer bench_limit
need_packages iproute2 git
if runs writing && use_go; then go -C client/go build -o "$root/build/bin/" ./internal/go_peer; fi
if { runs cpu || runs recovery; } && git cat-file -e "$first_release" 2>/dev/null; then
  export FIRST_RELEASE=$cache/release-${first_release:0:12}
  exclusively "$cache/release.lock" build_commit "$first_release" "$FIRST_RELEASE"
fi
if runs reverb; then
  REVERB_PYTHON=$(python_environment reverb)/bin/python
  export REVERB_PYTHON
fi
use_python bench
exec python -m tests.bench "$@"
