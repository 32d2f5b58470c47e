#!/usr/bin/env bash
# Builds a release in dist/: the binaries, the chart, the manifests and their checksums.
set -euo pipefail
cd "$(dirname "$0")/.."
version=${1:?usage: hack/dist.sh VERSION}

rm -rf dist && mkdir dist
for platform in ${PLATFORMS:-linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64}; do
  os=${platform%/*} arch=${platform#*/} suffix=
  [ "$os" = windows ] && suffix=.exe
  echo "building for $platform"
  CGO_ENABLED=0 GOOS=$os GOARCH=$arch go build -trimpath -ldflags "-s -w -X main.version=$version" \
    -o "dist/taintkeeper_${version}_${os}_$arch$suffix" ./cmd/taintkeeper
done
"$(hack/tool.sh helm)" package deploy/chart --destination dist --version "${version#v}" --app-version "$version"
hack/render.sh --set-string "image.tag=$version" >dist/install.yaml
cp deploy/namespace.yaml dist/
cp deploy/birth/binding.yaml dist/birth.yaml
cd dist
files=(*)
if command -v sha256sum >/dev/null; then sha256sum "${files[@]}"; else shasum -a 256 "${files[@]}"; fi >checksums.txt
