name: Taint policy
on:
  pull_request:
    paths: [base/**, clusters/**]
permissions:
  contents: read
  pull-requests: write
jobs:
  check:
    strategy:
      fail-fast: false
      matrix:
        cluster: [staging, prod-east, prod-west]
    runs-on: ubuntu-24.04 # Or a runner of your own that can reach the clusters.
    timeout-minutes: 10
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
    - uses: actions/checkout@v4
      with:
        persist-credentials: false
    - name: Install taintkeeper
      env:
        # OWNER/NAME of the repository that has made your release. If that is private, set a GH_TOKEN that can read it.
        FROM: ${{ vars.TAINTKEEPER_REPOSITORY }}
      run: |
        gh release download v0.1.0 --repo "$FROM" --pattern '*_linux_amd64.tar.gz' --output - | tar -xz -C "$RUNNER_TEMP"
        echo "$RUNNER_TEMP" >>"$GITHUB_PATH"
    - name: Check
      env:
        VIEWER: ${{ secrets.VIEWER_KUBECONFIG }} # Whoever may push a branch can read this, so let it only look.
        KUBECONFIG: ${{ runner.temp }}/kubeconfig
      run: |
        printenv VIEWER >"$KUBECONFIG"
        ./check.sh ${{ matrix.cluster }} >comment.md
    - name: Comment
      if: ${{ !cancelled() }}
      run: if [ -s comment.md ]; then gh pr comment ${{ github.event.number }} --body-file comment.md; fi
