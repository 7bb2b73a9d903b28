# shellcheck shell=bash
# ./run package [all|deb|wheels [FOLDER]]

: "${cache:?is set by setup.sh}"
# shellcheck source=scripts/notices.sh
source scripts/notices.sh
wanted=${1:-all}
folder=${2:-dist}
build_daemon
mkdir -p "$folder"
notices=build/THIRD-PARTY-NOTICES
write_notices build "$notices"

if [[ $wanted != wheels ]]; then
  need_packages dpkg-dev file
  cpack --config build/CPackConfig.cmake -B build/deb >&2
  cp build/deb/*.deb "$folder"
fi

if [[ $wanted != deb ]]; then
  use_python package
  REPLAYRING_CLIENT_ONLY=1 python -m build --no-isolation --wheel --outdir "$folder" >&2
  python -m build --no-isolation --wheel --outdir build-wheel/bare \
    --config-setting wheel.license-files="$notices" >&2
  # It adds the daemon's libraries, and names the glibc that they need.
  auditwheel repair --wheel-dir "$folder" build-wheel/bare/*.whl
  rm -r build-wheel/bare
fi
ls "$folder"
