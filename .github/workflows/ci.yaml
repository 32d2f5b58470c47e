name: CI
on:
  push:
    branches: [main]
  pull_request:
  workflow_call:
permissions:
  contents: read
concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}
jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
    - uses: actions/checkout@v4
      with:
        fetch-depth: 0 # The upgrade tests build the first release from the history.
        persist-credentials: false
    - uses: actions/setup-go@v5
      with:
        go-version-file: go.mod
        cache-dependency-path: "**/go.sum"
    - uses: mamba-org/setup-micromamba@v2
      with:
        init-shell: none
    # The real kubelets need root.
    - run: sudo env "PATH=$PATH" "GOMODCACHE=$(go env GOMODCACHE)" "SUDO_UID=$(id -u)" .ci/run
  vulnerabilities:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
    - uses: actions/checkout@v4
      with:
        persist-credentials: false
    - uses: actions/setup-go@v5
      with:
        go-version: "1.26" # The latest patch release, which has the fixes of the standard library.
        check-latest: true
    - run: make vulncheck
