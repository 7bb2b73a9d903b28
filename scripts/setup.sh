# shellcheck shell=bash
# Installing and building, for ./run. All that it prints goes to stderr.

: "${root:?is set by ./run}"
cache=${XDG_CACHE_HOME:-$HOME/.cache}/replayring
export CCACHE_DIR=${CCACHE_DIR:-$cache/ccache}
export REPLAYRING_DAEMON=$root/build/bin/replayring

say() { echo "run: $*" >&2; }

# Runs the rest of the arguments while no other ./run does so under the same lock file.
exclusively() {
  local lock=$1
  shift
  mkdir -p "$(dirname "$lock")"
  (
    flock 9
    "$@"
  ) 9>"$lock" >&2
}

# shellcheck source=scripts/packages.sh
source "$root/scripts/packages.sh"

# Arguments: a folder, a preset's name, whether to turn the tests on, and more flags for CMake.
configure() {
  local folder=$1 preset=$2 tests=$3 flags=("${@:4}")
  # CMake remembers the compiler and the libraries that it found.
  if [[ $(libraries_of "$folder") != "$libraries" ]]; then
    rm -rf "$folder"/{CMakeCache.txt,CMakeFiles,build.ninja,generated}
    mkdir -p "$folder"
    echo "$libraries" >"$folder/.libraries"
  fi
  if [[ $tests == ON ]] && ! grep -qs '^REPLAYRING_BUILD_TESTS:BOOL=ON' "$folder/CMakeCache.txt"; then
    flags+=(-DREPLAYRING_BUILD_TESTS=ON)
  fi
  if [[ ! -f $folder/build.ninja || ${#flags[@]} -gt 0 ]]; then
    (cd "$root" && cmake --preset "$preset" -B "$folder" --log-level=WARNING "${flags[@]}" >/dev/null)
  fi
}

# Arguments: a folder, a preset's name, whether to turn the tests on, and targets.
compile() {
  local folder=$1
  configure "$1" "$2" "$3"
  shift 3
  [[ -f $folder/.ninja_deps ]] || say "building; the first time takes a few minutes"
  # A build that has nothing to do then says nothing.
  ninja -C "$folder" -j "$(nproc)" "$@" |
    sed --unbuffered -E '/^ninja: (Entering directory|no work to do)|Re-checking globbed/d'
}

build_daemon() {
  use_libraries OFF
  exclusively "$root/build/.lock" compile "$root/build" release OFF replayring
}

# Builds a preset with its tests: all of it, or the targets that follow its name.
build_preset() {
  local preset=$1 folder=$root/build
  shift
  use_libraries ON
  if [[ $preset != release ]]; then
    need_packages clang-19 libclang-rt-19-dev llvm-19
    folder+=/$preset
  fi
  exclusively "$root/build/.lock" compile "$folder" "$preset" ON "$@"
}

install_uv() {
  [[ -x $cache/uv/bin/uv ]] && return
  local python=python3
  if ! python3 -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
    if apt_can_serve; then
      need_packages python3 python3-venv
    else
      python=$(conda_environment python=3.11)/bin/python || return
    fi
  fi
  say "installing uv into $cache"
  "$python" -m venv --clear "$cache/uv"
  "$cache/uv/bin/pip" install --quiet --disable-pip-version-check 'uv==0.13.15'
}

use_uv() {
  exclusively "$cache/uv.lock" install_uv || return
  export PATH=$PATH:$cache/uv/bin
  # uv does not read pip's configuration, which may name a mirror.
  local index
  index=${PIP_INDEX_URL:-$("$cache/uv/bin/pip" config get global.index-url 2>/dev/null || true)}
  [[ -z $index ]] || export UV_DEFAULT_INDEX=${UV_DEFAULT_INDEX:-$index}
}

create_environment() {
  local folder=$1 requirements=$2 uv=$cache/uv/bin/uv
  [[ -f $folder/.complete ]] && return
  use_uv || return
  say "installing ${requirements#"$root"/} into $folder"
  "$uv" venv --quiet --clear --python "$cache/uv/bin/python" "$folder" &&
    "$uv" pip install --quiet --compile-bytecode --python "$folder/bin/python" \
      --requirement "$requirements" &&
    touch "$folder/.complete"
}

# Prints the folder of an environment: "demo", "test", "package", "bench" or "reverb".
python_environment() {
  local requirements=$root/scripts/requirements-$1.txt folder
  local included=("$root/scripts/requirements-demo.txt")
  [[ $1 != bench ]] || included+=("$root/scripts/requirements-test.txt")
  folder=$cache/$1-$(cat "${included[@]}" "$requirements" | sha256sum | cut -c1-12)
  exclusively "$cache/python.lock" create_environment "$folder" "$requirements" && echo "$folder"
}

# Puts an environment and this checkout's client on the path.
use_python() {
  local folder
  folder=$(python_environment "$1")
  export PATH=$folder/bin:$PATH
  export PYTHONPATH=$root/client/python${PYTHONPATH:+:$PYTHONPATH}
}

# The checkout's files that match some patterns, committed or not.
sources() {
  local file
  git ls-files --cached --others --exclude-standard -- "$@" | while read -r file; do
    [[ ! -e $file ]] || echo "$file"
  done
}

# The stubs are committed, so that the client installs without protoc. Debian 12's protoc makes
# stubs that old and new runtimes load.
generate_python_stubs() {
  protoc --proto_path="$root/proto" --python_out="$1" --pyi_out="$1" "$root"/proto/replayring/v1/*.proto
}

# shellcheck source=scripts/toolchains.sh
source "$root/scripts/toolchains.sh"
