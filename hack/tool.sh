#!/usr/bin/env bash
# Prints where a development tool is, and installs it on first use.
#
#   hack/tool.sh kubernetes [VERSION]   the folder with etcd, kubectl and the control plane's servers
#   hack/tool.sh node                   the root of containerd, runc, iptables and the CNI plugins
#   hack/tool.sh helm | golangci-lint | actionlint | promtool | cosign | syft | govulncheck   the program
set -euo pipefail

cache=${TAINTKEEPER_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/taintkeeper}
hack=$(dirname "$0")
packaged=1.34.3 # The newest Kubernetes that conda-forge has.

# conda FOLDER PACKAGE... installs from conda-forge, and fails where there is no micromamba.
conda() {
  local prefix=$cache/$1
  shift
  [ -e "$prefix/.complete" ] && return
  command -v micromamba >/dev/null || return 1
  echo "installing $* from conda-forge" >&2
  rm -rf "$prefix"
  micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@" >&2 && touch "$prefix/.complete"
}

# built NAME PACKAGE@VERSION builds a Go program, and prints its path.
built() {
  local folder=$cache/$1-${2##*@}
  if [ ! -x "$folder/$1" ]; then
    echo "building $2" >&2
    GOBIN=$folder go install "$2" >&2
  fi
  echo "$folder/$1"
}

# program NAME CONDA_PACKAGE=VERSION GO_PACKAGE prints the path of a program from conda-forge, or else builds it.
program() {
  local version=${2#*=}
  if conda "$1-$version" "$2"; then echo "$cache/$1-$version/bin/$1"; else built "$1" "$3@v$version"; fi
}

# servers VERSION builds the control plane that hack/kubernetes/go.mod names, and prints its folder.
# kubectl is a link to that of the packaged version. Its etcd is too old to let an API server list from its cache.
servers() {
  local folder=$cache/kubernetes-$1/bin minor=${1#*.} stamp=k8s.io/component-base/version others
  if [ ! -e "$folder/../.complete" ]; then
    others=$("$0" kubernetes "$packaged")
    echo "building Kubernetes $1, which takes some minutes the first time" >&2
    GOBIN=$folder go -C "$hack/kubernetes" install \
      -ldflags "-s -w -X $stamp.gitVersion=v$1 -X $stamp.gitMajor=1 -X $stamp.gitMinor=${minor%.*}" tool >&2
    mv -f "$folder/server" "$folder/etcd"
    ln -sf "$others/kubectl" "$folder"
    touch "$folder/../.complete"
  fi
  echo "$folder"
}

# unpacked FOLDER PACKAGE... unpacks Debian packages, and those of their dependencies
# that this machine lacks. It installs nothing, so it needs no root and starts no service.
unpacked() {
  local prefix=$cache/$1 package
  shift
  [ -e "$prefix/.complete" ] && return
  if ! command -v apt-get >/dev/null; then
    echo "$* must come from Debian's packages, and there is no apt-get" >&2
    return 1
  fi
  echo "unpacking $* from Debian's packages" >&2
  rm -rf "$prefix"
  mkdir -p "$prefix"/apt/{lists,archives}/partial
  local apt=(apt-get -qq -o "Dir::State::Lists=$prefix/apt/lists" -o "Dir::Cache=$prefix/apt" -o Debug::NoLocking=true -o "APT::Sandbox::User=$(id -un)")
  "${apt[@]}" update >&2
  "${apt[@]}" install --yes --download-only --reinstall --no-install-recommends "$@" >&2
  for package in "$prefix"/apt/archives/*.deb; do dpkg -x "$package" "$prefix"; done
  rm -rf "$prefix/apt"
  touch "$prefix/.complete"
}

case ${1:-} in
kubernetes)
  version=${2:-${KUBERNETES_VERSION:-$packaged}}
  if [ -n "${KUBEBUILDER_ASSETS:-}" ]; then
    echo "$KUBEBUILDER_ASSETS"
  elif grep -qw "k8s.io/kubernetes v$version" "$hack/kubernetes/go.mod"; then
    servers "$version"
  elif conda "kubernetes-$version" "kubernetes-server=$version" "kubernetes-client=$version" etcd; then
    echo "$cache/kubernetes-$version/bin"
  else
    setup=$(built setup-envtest sigs.k8s.io/controller-runtime/tools/setup-envtest@v0.25.3)
    "$setup" use "${version%.*}.x" --bin-dir "$cache/envtest" --print path
  fi
  ;;
helm) program helm kubernetes-helm=4.2.0 helm.sh/helm/v4/cmd/helm ;;
golangci-lint) program golangci-lint golangci-lint=2.12.2 github.com/golangci/golangci-lint/v2/cmd/golangci-lint ;;
actionlint) program actionlint actionlint=1.7.12 github.com/rhysd/actionlint/cmd/actionlint ;;
cosign) program cosign cosign=3.0.4 github.com/sigstore/cosign/v3/cmd/cosign ;;
syft) program syft syft=1.44.0 github.com/anchore/syft/cmd/syft ;;
govulncheck) built govulncheck golang.org/x/vuln/cmd/govulncheck@v1.10.0 ;;
node)
  unpacked node containerd runc containernetworking-plugins iptables iproute2
  mkdir -p "$cache/node/bin"
  for name in {iptables,ip6tables}{,-save,-restore}; do
    [ -e "$cache/node/bin/$name" ] || ln -s ../usr/sbin/xtables-nft-multi "$cache/node/bin/$name"
  done
  echo "$cache/node"
  ;;
promtool)
  if ! command -v promtool; then
    unpacked prometheus prometheus
    echo "$cache/prometheus/usr/bin/promtool"
  fi
  ;;
*)
  echo "usage: $0 kubernetes [VERSION] | node | helm | golangci-lint | actionlint | promtool | cosign | syft | govulncheck" >&2
  exit 2
  ;;
esac
