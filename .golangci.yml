version: "2"
linters:
  default: standard
  enable:
    - copyloopvar
    - errorlint
    - misspell
    - nilerr
    - revive
    - testifylint
    - unconvert
    - unparam
  settings:
    testifylint:
      # A test goes on after a wrong error, as it does after any wrong value.
      disable: [require-error]
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/ginlimit/ginlimit]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
