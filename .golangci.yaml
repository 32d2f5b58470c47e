version: "2"
run:
  timeout: 20m
linters:
  default: standard
  enable: [bodyclose, containedctx, depguard, errorlint, gocritic, lll, misspell, nolintlint, revive, unconvert, unparam, usestdlibvars]
  settings:
    # Imports go one way. docs/development.md draws it.
    depguard:
      rules:
        vocabulary:
          files: ['**/internal/{names,parallel,pods,taint,text}/**']
          deny:
          - pkg: github.com/taintkeeper/taintkeeper/policy
          - pkg: k8s.io/client-go
        pure:
          files: ['**/policy/**', '**/internal/backfill/schedule/**', '!$test']
          list-mode: lax
          allow:
          - github.com/taintkeeper/taintkeeper/internal/names
          - github.com/taintkeeper/taintkeeper/internal/pods
          - github.com/taintkeeper/taintkeeper/internal/taint
          - github.com/taintkeeper/taintkeeper/internal/text
          deny:
          - pkg: github.com/taintkeeper/taintkeeper/internal
          - pkg: k8s.io/client-go
          - pkg: net/http
        serving:
          files: ['**/internal/**', '**/certs/**', '!**/internal/server/**', '!$test']
          deny:
          - pkg: github.com/taintkeeper/taintkeeper/internal/server
          - pkg: github.com/taintkeeper/taintkeeper/webhook
        commands:
          files:
          - '**/{webhook,certs}/**'
          - '**/internal/{admissionpolicy,backfill,cluster,revisions,server,state}/**'
          - '**/internal/{audit,audit/journal,forecast,forecast/impact,health/metrics,health/replicas}/*.go'
          - '!$test'
          deny:
          - pkg: github.com/taintkeeper/taintkeeper/internal/audit/query
          - pkg: github.com/taintkeeper/taintkeeper/internal/edit
          - pkg: github.com/taintkeeper/taintkeeper/internal/explain
          - pkg: github.com/taintkeeper/taintkeeper/internal/forecast/offline
          - pkg: github.com/taintkeeper/taintkeeper/internal/health/checkup
          - pkg: github.com/taintkeeper/taintkeeper/internal/importers
          - pkg: github.com/taintkeeper/taintkeeper/internal/policytest
          - pkg: github.com/taintkeeper/taintkeeper/internal/userfiles
    lll:
      tab-width: 4
    errcheck:
      check-type-assertions: true
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets: [std-error-handling]
    rules:
    # A test's table reads best with a row on each line.
    - linters: [lll]
      path: (_test\.go$|^test/)
    # go-json-experiment has this option, which staticcheck does not know yet.
    - linters: [staticcheck]
      text: "unknown `embed` tag option"
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/taintkeeper/taintkeeper]
