version: "2"

run:
  tests: true

linters:
  default: standard
  exclusions:
    rules:
      # go-json-experiment has this option; the staticcheck in golangci-lint 2.12 predates it.
      - linters: [staticcheck]
        text: "SA5008: .* unknown `embed` tag option"

formatters:
  enable:
    - gofmt

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
