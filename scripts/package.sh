# shellcheck shell=bash
# ./run package [all|deb|wheels [FOLDER]]

: "${root:?is set by ./run}" "${conda_build_packages:?is set by packages.sh}" "${oldest_glibc:?}"
# shellcheck source=scripts/notices.sh
source scripts/notices.sh
wanted=${1:-all}
folder=${2:-dist}
mkdir -p "$folder"

package_deb() (
  use_libraries OFF
  if [[ ${libraries:?} != system ]] || ! command -v dpkg-query >/dev/null; then
    say "there is no .deb, since that is built only from the libraries of Debian or Ubuntu"
    [[ $wanted == all ]]
    return
  fi
  need_packages dpkg-dev file
  build_daemon
  write_notices build build/THIRD-PARTY-NOTICES
  cpack --config build/CPackConfig.cmake -B build/deb >&2
  cp build/deb/*.deb "$folder"
)

# Arguments: a build folder, a file of notices, and more flags. It leaves the wheel in the folder's bare/.
build_bare_wheel() {
  rm -rf "$1/bare"
  python -m build --no-isolation --wheel --outdir "$1/bare" --config-setting build-dir="$1" \
    --config-setting wheel.license-files="$2" "${@:3}" >&2
}

wheel_from_system() {
  build_daemon
  write_notices build build/THIRD-PARTY-NOTICES
  build_bare_wheel build-wheel build/THIRD-PARTY-NOTICES
  # It adds the daemon's libraries, and names the glibc that they need.
  auditwheel repair --wheel-dir "$folder" build-wheel/bare/*.whl
}

# Its folders are as deep as build/, so that ccache serves them all.
wheel_from_conda() {
  local notices=build-conda/THIRD-PARTY-NOTICES built=build-wheel-${libraries##*-}
  local bare=$root/$built/bare
  exclusively build-conda/.lock compile "$root/build-conda" release OFF replayring
  write_conda_notices build-conda "$notices"
  # The conversions of float16 are linked in, since old systems' libgcc_s lacks them.
  build_bare_wheel "$built" "$notices" --config-setting cmake.define.CMAKE_CXX_STANDARD_LIBRARIES=-lgcc
  python -m wheel unpack --dest "$bare/files" "$bare"/*.whl >&2
  python scripts/private_runtime.py "$libraries" "$bare"/files/*/replayring/bin/replayring "$bare/lib"
  python -m wheel pack --dest-dir "$bare" "$bare"/files/* >&2
  # It adds the daemon's libraries, and fails if one needs more than that platform promises.
  auditwheel repair --plat "manylinux_${oldest_glibc/./_}_$(uname -m)" --only-plat \
    --wheel-dir "$folder" "$bare"/*.whl
}

package_wheels() (
  if [[ -z ${REPLAYRING_LIBRARIES:-} ]]; then
    if find_conda >/dev/null; then
      REPLAYRING_LIBRARIES=conda
    else
      say "without micromamba, mamba or conda, the platform wheel may need this system's glibc"
    fi
  fi
  use_libraries OFF
  use_python package
  REPLAYRING_CLIENT_ONLY=1 python -m build --no-isolation --wheel --outdir "$folder" >&2
  "wheel_from_$REPLAYRING_LIBRARIES"
)

[[ $wanted == wheels ]] || package_deb
[[ $wanted == deb ]] || package_wheels
ls "$folder"
