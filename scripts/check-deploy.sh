# shellcheck shell=bash
# ./run check-deploy [PYTEST ARGS]. It needs no container engine, registry or cluster.

: "${cache:?is set by setup.sh}"
if ((EUID != 0)) || ! command -v micromamba >/dev/null; then
  say "check-deploy needs root, for its namespaces, and micromamba, for Kubernetes from conda-forge"
  exit 1
fi
need_packages buildah mmdebstrap iproute2 openssl systemd
use_python test
if [[ ! -x $cache/kubernetes/bin/kube-apiserver ]]; then
  micromamba create --quiet --yes --prefix "$cache/kubernetes" --channel conda-forge \
    kubernetes-server kubernetes-client kubernetes-helm etcd docker-compose
fi
export PATH=$PATH:$cache/kubernetes/bin

export BUILDAH_ISOLATION=chroot
buildah() { command buildah --root "$cache/images" --storage-driver vfs "$@"; }

# Like debian:12-slim, it has licences but no manuals or translations, and not the Perl that usrmerge
# needs.
if ! buildah inspect --type image localhost/slim >/dev/null 2>&1; then
  say "making a base image"
  mmdebstrap --quiet --variant=apt --hook-dir=/usr/share/mmdebstrap/hooks/merged-usr \
    --dpkgopt='path-exclude=/usr/share/'{doc,info,locale,man}'/*' \
    --dpkgopt='path-include=/usr/share/doc/*/copyright' bookworm "$cache/base.tar"
  container=$(buildah from scratch)
  buildah add --quiet "$container" "$cache/base.tar" /
  buildah config --env PATH=/usr/sbin:/usr/bin:/sbin:/bin "$container"
  buildah commit --quiet --rm "$container" localhost/slim
  rm "$cache/base.tar"
fi

say "building the image"
mkdir -p "$CCACHE_DIR"
buildah bud --quiet --pull-never --network host --format docker --build-arg BASE=localhost/slim \
  --volume "$CCACHE_DIR:/root/.cache/replayring/ccache" --tag localhost/replayring .
container=$(buildah from --pull-never localhost/replayring)
trap 'buildah rm "$container" >/dev/null && buildah rmi --prune >/dev/null' EXIT
IMAGE_ROOT=$(buildah mount "$container")
IMAGE_CONFIG=$(buildah inspect --type image --format '{{printf "%s" .Config}}' localhost/replayring)
export IMAGE_ROOT IMAGE_CONFIG

export PACKAGE_FOLDER=build/check-deploy
rm -rf "$PACKAGE_FOLDER"
./run package deb "$PACKAGE_FOLDER" >&2

# Nothing outside can reach the servers that the tests start, and they can reach nothing.
unshare --net --mount python -m pytest tests/deploy "$@"
