#!/usr/bin/env bash
# The steps of a release. The Makefile sets the variables, and "make help" says what each step does.
#
#   hack/release.sh push | dist | publish
set -euo pipefail
cd "$(dirname "$0")/.."

fail() { echo "$*" >&2 && exit 2; }

# An image's tag cannot hold the "+" that a chart's version could.
[[ $VERSION =~ ^v[0-9]+\.[0-9]+\.[0-9]+(-[0-9A-Za-z.-]+)?$ ]] || fail "VERSION must look like v1.2.3 or v1.2.3-rc.1, not \"$VERSION\""
[ -n "$REGISTRY" ] || fail "name a registry that you may push to, as in REGISTRY=registry.example.com/platform"
# The name of a GitHub account may have capitals, and that of an image may not.
registry=$(tr '[:upper:]' '[:lower:]' <<<"${REGISTRY%/}")
image=$registry/taintkeeper
chart=taintkeeper-${VERSION#v}.tgz
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

program() { if [[ $1 = windows* ]]; then echo taintkeeper.exe; else echo taintkeeper; fi; }
archive() { echo "taintkeeper_${VERSION}_${1/\//_}.tar.gz"; }
sha256() { if command -v sha256sum >/dev/null; then sha256sum "$@"; else shasum -a 256 "$@"; fi; }

# build OS/ARCH builds $work/bin/OS/ARCH/PROGRAM.
build() {
  echo "building for $1" >&2
  CGO_ENABLED=0 GOOS=${1%/*} GOARCH=${1#*/} go build -trimpath -ldflags "-s -w -X main.version=$VERSION" \
    -o "$work/bin/$1/$(program "$1")" ./cmd/taintkeeper
}

linux_platforms() { grep -o 'linux/[a-z0-9]*' <<<"$PLATFORMS"; }

# push_image prints the name and the digest of an image of the Linux binaries.
push_image() { go -C hack/image run . -tag "$image:$VERSION" -source "$SOURCE_URL" "$work"/bin/linux/*/taintkeeper; }

krew_manifest() {
  cat <<EOF
apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: taintkeeper
spec:
  version: $VERSION
  homepage: $SOURCE_URL
  shortDescription: Plan, apply and explain a node taint policy
  description: The command of taintkeeper, which keeps Kubernetes nodes tainted as a policy says.
  platforms:
EOF
  for platform in $PLATFORMS; do
    cat <<EOF
  - selector:
      matchLabels: {os: ${platform%/*}, arch: ${platform#*/}}
    uri: $SOURCE_URL/releases/download/$VERSION/$(archive "$platform")
    sha256: "$(sha256 "$DIST/$(archive "$platform")" | cut -d' ' -f1)"
    bin: $(program "$platform")
EOF
  done
}

dist() {
  local helm syft
  helm=$(hack/tool.sh helm)
  syft=$(hack/tool.sh syft)
  [ -z "$(ls -A "$DIST" 2>/dev/null)" ] || [ "$DIST" = dist ] || fail "$DIST is not empty"
  rm -rf "$DIST" && mkdir -p "$DIST"
  for platform in $PLATFORMS; do
    build "$platform"
    tar -czf "$DIST/$(archive "$platform")" -C "$work/bin/$platform" "$(program "$platform")"
  done
  cp -R deploy/chart "$work/chart"
  sed "s|^  repository: taintkeeper$|  repository: $image|" deploy/chart/values.yaml >"$work/chart/values.yaml"
  "$helm" package "$work/chart" --destination "$DIST" --version "${VERSION#v}" --app-version "$VERSION"
  CHART=$DIST/$chart hack/render.sh >"$DIST/install.yaml"
  CHART=$DIST/$chart hack/render.sh birth >"$DIST/birth.yaml"
  cp deploy/namespace.yaml "$DIST"
  SYFT_CHECK_FOR_APP_UPDATE=false "$syft" scan --quiet "dir:$work/bin" --source-name taintkeeper --source-version "$VERSION" \
    --output "spdx-json=$DIST/sbom.spdx.json"
  if [ -n "$SOURCE_URL" ]; then krew_manifest >"$DIST/krew.yaml"; fi
  (cd "$DIST" && sha256 -- *) >"$work/checksums.txt"
  mv "$work/checksums.txt" "$DIST"
}

# publish takes the binaries from their archives, so that the image holds the very ones that the checksums cover.
publish() {
  local helm cosign pushed said signing=(--yes) pushing=()
  helm=$(hack/tool.sh helm)
  cosign=$(hack/tool.sh cosign)
  for platform in $(linux_platforms); do
    mkdir -p "$work/bin/$platform"
    tar -xzf "$DIST/$(archive "$platform")" -C "$work/bin/$platform"
  done
  if [ -n "$COSIGN_KEY" ]; then # With a key of one's own, nothing is sent to Sigstore's public services.
    "$cosign" signing-config create --out "$work/services.json"
    "$cosign" trusted-root create --out "$work/root.json"
    signing+=(--key "$COSIGN_KEY" --signing-config "$work/services.json" --trusted-root "$work/root.json")
  fi
  # This comes first, so that nothing is pushed by somebody who cannot sign.
  "$cosign" sign-blob "${signing[@]}" --bundle "$DIST/checksums.txt.sigstore.json" "$DIST/checksums.txt" >/dev/null

  pushed=$(push_image)
  "$cosign" sign "${signing[@]}" "$pushed"
  if [[ $registry =~ ^(localhost|127\.0\.0\.1)[:/] ]]; then pushing=(--plain-http); fi
  said=$("$helm" push "$DIST/$chart" "oci://$registry/charts" ${pushing[@]+"${pushing[@]}"} 2>&1) || fail "$said"
  "$cosign" sign "${signing[@]}" "$registry/charts/taintkeeper@$(grep -o 'sha256:[0-9a-f]*' <<<"$said")"
  echo "published $pushed, and oci://$registry/charts/taintkeeper ${VERSION#v}"
}

case ${1:-} in
push)
  for platform in $(linux_platforms); do build "$platform"; done
  push_image
  ;;
dist | publish) "$1" ;;
*) fail "usage: $0 push | dist | publish" ;;
esac
