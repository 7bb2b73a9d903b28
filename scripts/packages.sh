# shellcheck shell=bash
# Where the compiler, the libraries and other programs come from: the system, or conda-forge.

: "${cache:?is set by setup.sh}" "${root:?is set by ./run}"

build_packages=(g++ cmake ninja-build ccache pkg-config libgrpc++-dev libprotobuf-dev
  protobuf-compiler protobuf-compiler-grpc libabsl-dev libcli11-dev libspdlog-dev libxxhash-dev
  libssl-dev libyaml-cpp-dev nlohmann-json3-dev prometheus-cpp-dev zlib1g-dev liblz4-dev libzstd-dev)

# What is built from conda-forge runs on this glibc and later ones. It is that of RHEL 8.
oldest_glibc=2.28
# gRPC's release decides those of protobuf and Abseil.
conda_build_packages=(gxx=16 libgrpc=1.83 libprotobuf binutils cmake ninja ccache pkg-config cli11 spdlog
  xxhash openssl yaml-cpp nlohmann_json prometheus-cpp zlib lz4-c zstd gtest gmock)

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# It asks for no password, and runs nothing that sudo would report to an administrator.
can_be_root() {
  ((EUID == 0)) && return
  command -v sudo >/dev/null &&
    { [[ " $(id -nG) " =~ \ (sudo|admin)\  ]] || sudo -n -l apt-get >/dev/null 2>&1; }
}

# Debian 12 and Ubuntu 24.04 are new enough. glibc dates a release before apt has fetched any list.
has_recent_apt() {
  local glibc
  glibc=$(getconf GNU_LIBC_VERSION 2>/dev/null) && command -v apt-get >/dev/null &&
    dpkg --compare-versions "${glibc#glibc }" ge 2.36
}

apt_can_serve() { has_recent_apt && can_be_root; }

update_packages() { as_root apt-get update -qq >&2; }

need_packages() {
  local package missing=()
  if ! command -v dpkg-query >/dev/null; then
    say "this is not Debian or Ubuntu, so install your system's equivalents of: $*"
    return
  fi
  for package in "$@"; do
    [[ $(dpkg-query -W -f='${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  if ! apt_can_serve; then
    say "this needs root, on Debian 12, Ubuntu 24.04 or later, to install: ${missing[*]}"
    return 1
  fi
  say "installing with apt-get, as root: ${missing[*]}"
  update_packages
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
    -o DPkg::Lock::Timeout=300 "${missing[@]}" >/dev/null
}

# The installers of micromamba and conda leave a shell function and a variable, and no PATH entry.
find_conda() {
  local program
  for program in micromamba mamba "${MAMBA_EXE:-}" conda "${CONDA_EXE:-}"; do
    type -P "$program" && return
  done
}

create_conda_environment() {
  local prefix=$1 conda
  shift
  [[ -f $prefix/.complete ]] && return
  if ! conda=$(find_conda); then
    say "without root on Debian 12, Ubuntu 24.04 or later, this needs micromamba, mamba or conda on the PATH."
    say "micromamba is one file, and needs no root: https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html"
    return 1
  fi
  say "installing from conda-forge into $prefix: $*"
  rm -rf "$prefix"
  # The licence notices are read from the unpacked packages, so those are kept in our own cache.
  CONDA_PKGS_DIRS=$cache/conda/packages CONDA_OVERRIDE_GLIBC=$oldest_glibc \
    "$conda" create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "$@" &&
    touch "$prefix/.complete"
}

# Prints the folder of an environment with some packages of conda-forge.
conda_environment() {
  local prefix
  prefix=$cache/conda/${1%%=*}-$(sha256sum <<<"$*" | cut -c1-12)
  exclusively "$cache/conda.lock" create_conda_environment "$prefix" "$@" && echo "$prefix"
}

use_conda_programs() {
  local prefix
  prefix=$(conda_environment "$@") && export PATH=$PATH:$prefix/bin
}

# Arguments: a program, its packages in Debian, and those in conda-forge.
# shellcheck disable=SC2086
need_program() {
  command -v "$1" >/dev/null && return
  if apt_can_serve; then need_packages $2; else use_conda_programs $3; fi
}

# Builds from here on use these packages of conda-forge, and nothing of the system's.
use_conda_libraries() {
  libraries=$(conda_environment "$@" "sysroot_linux-$(uname -m | sed s/x86_//)=$oldest_glibc") || return
  export PATH=$libraries/bin:$PATH CMAKE_PREFIX_PATH=$libraries
  # The compiler finds its environment's headers with no flag, so ccache could not tell two apart.
  export CCACHE_NAMESPACE=${libraries##*/}
  export CC=$libraries/bin/cc CXX=$libraries/bin/c++ REPLAYRING_LIBRARIES=conda
}

# Prints what a build folder was configured with: "system", or the folder of a conda environment.
libraries_of() { cat "$1/.libraries" 2>/dev/null || echo system; }

# The arguments are more libraries to ask for.
system_has_libraries() {
  type -P c++ cmake ninja pkg-config protoc grpc_cpp_plugin >/dev/null &&
    pkg-config --exists 'grpc++ >= 1.51' protobuf absl_base CLI11 spdlog libxxhash openssl yaml-cpp \
      nlohmann_json prometheus-cpp-pull zlib liblz4 libzstd "$@"
}

# Sets `libraries` as libraries_of prints it. The argument is ON if the C++ tests are to be built.
use_libraries() {
  local choice=${REPLAYRING_LIBRARIES:-} for_tests=() packages_for_tests=()
  [[ $1 == OFF ]] || for_tests=(gtest gmock) packages_for_tests=(libgtest-dev libgmock-dev)
  if [[ -z $choice ]]; then
    choice=conda
    # A build that went to conda-forge for GoogleTest stays there, and is not made anew each time.
    if apt_can_serve ||
      { [[ $(libraries_of "$root/build") == system ]] && system_has_libraries "${for_tests[@]}"; }; then
      choice=system
    fi
  fi
  case $choice in
    conda) use_conda_libraries "${conda_build_packages[@]}" ;;
    system)
      libraries=system
      export REPLAYRING_LIBRARIES=system
      ! apt_can_serve || need_packages "${build_packages[@]}" "${packages_for_tests[@]}"
      ;;
    *)
      say "REPLAYRING_LIBRARIES is '$choice', and must be 'system' or 'conda'"
      return 2
      ;;
  esac
}
