version: "2"
run:
  timeout: 20m
linters:
  default: standard
  enable: [bodyclose, containedctx, errorlint, gocritic, misspell, nolintlint, revive, unconvert, unparam, usestdlibvars]
  settings:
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
