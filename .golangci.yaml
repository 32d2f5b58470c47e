version: "2"
run:
  timeout: 20m
linters:
  default: standard
  enable: [bodyclose, containedctx, depguard, errorlint, gocritic, misspell, nolintlint, revive, unconvert, unparam, usestdlibvars]
  settings:
    # Imports go one way. docs/development.md draws it.
    depguard:
      rules:
        base:
          files: ['**/internal/base/**']
          deny:
          - pkg: github.com/taintkeeper/taintkeeper/policy
          - pkg: github.com/taintkeeper/taintkeeper/internal/common
          - pkg: github.com/taintkeeper/taintkeeper/internal/server
          - pkg: github.com/taintkeeper/taintkeeper/internal/cli
          - pkg: k8s.io/client-go
        policy:
          files: ['**/policy/**', '!$test']
          deny:
          - pkg: github.com/taintkeeper/taintkeeper/internal/common
          - pkg: github.com/taintkeeper/taintkeeper/internal/server
          - pkg: github.com/taintkeeper/taintkeeper/internal/cli
          - pkg: k8s.io/client-go
          - pkg: net/http
        common:
          files: ['**/internal/common/**', '!$test']
          deny:
          - pkg: github.com/taintkeeper/taintkeeper/internal/server
          - pkg: github.com/taintkeeper/taintkeeper/internal/cli
          - pkg: github.com/taintkeeper/taintkeeper/webhook
          - pkg: github.com/taintkeeper/taintkeeper/certs
        server:
          files: ['**/internal/server/**', '**/webhook/**', '**/certs/**']
          deny:
          - pkg: github.com/taintkeeper/taintkeeper/internal/cli
        cli:
          files: ['**/internal/cli/**']
          deny:
          - pkg: github.com/taintkeeper/taintkeeper/internal/server
          - pkg: github.com/taintkeeper/taintkeeper/webhook
    errcheck:
      check-type-assertions: true
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets: [std-error-handling]
    rules:
    # go-json-experiment has this option, which staticcheck does not know yet.
    - linters: [staticcheck]
      text: "unknown `embed` tag option"
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/taintkeeper/taintkeeper]
