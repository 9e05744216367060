version: "2"
run:
  timeout: 8m
linters:
  default: standard
  enable:
    - errorlint
    - misspell
    - unconvert
    - copyloopvar
  exclusions:
    presets:
      - std-error-handling
formatters:
  enable:
    - gofmt
