name: Release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
jobs:
  ci:
    uses: ./.github/workflows/ci.yaml
  release:
    needs: ci
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: write # For the release's page.
      packages: write
      id-token: write # For cosign.
    steps:
    - uses: actions/checkout@v4
      with:
        persist-credentials: false
    - uses: actions/setup-go@v5
      with:
        go-version: "1.26" # The latest patch release, which has the fixes of the standard library.
        check-latest: true
        cache: false # A release takes nothing that another run has built.
    - uses: mamba-org/setup-micromamba@v2
      with:
        init-shell: none
    - uses: docker/login-action@v3
      with:
        registry: ghcr.io
        username: ${{ github.actor }}
        password: ${{ github.token }}
    - run: make github-release
      env:
        VERSION: ${{ github.ref_name }}
        REGISTRY: ghcr.io/${{ github.repository_owner }}
        SOURCE_URL: ${{ github.server_url }}/${{ github.repository }}
        GH_TOKEN: ${{ github.token }}
