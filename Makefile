# Needs Go, Node and make. Each target installs what else it needs into .tools.

CODEX_VERSION := $(shell sed -n 's/^const CodexVersion = "\(.*\)"/\1/p' test/rig/rig.go)
NATS_VERSION  := v0.5.0
LINT_VERSION  := v2.15.0
# The AsyncAPI validator, and the NATS client that the JavaScript examples use.
JS_PACKAGES   := @asyncapi/parser@3.6.6 @nats-io/transport-node@3.5.0

VERSION   ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
FUZZTIME  ?= 10s
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64
# Set LINT to use a golangci-lint that is already installed.
LINT      ?= .tools/bin/golangci-lint

CODEX := .tools/codex/node_modules/.bin/codex
STAMP := -X main.version=$(VERSION)

# $(call go-tool,NAME,PACKAGE,VERSION) installs a tool unless that version is there.
go-tool = go version -m .tools/bin/$(1) 2>/dev/null | grep -q '^.mod.*[[:space:]]$(3)[[:space:]]' || \
	{ echo "installing $(1) $(3)"; GOBIN="$(CURDIR)/.tools/bin" go install $(2)@$(3); }

.DEFAULT_GOAL := help
.PHONY: help build run demo test lint bench chaos soak fuzz schema dist clean tool-codex tool-nats tool-js tool-lint

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z]+:.*## / { printf "  %-7s %s\n", $$1, $$2 }' Makefile

build: ## Build .tools/bin/turnbridge
	go build -ldflags '$(STAMP)' -o .tools/bin/turnbridge ./cmd/turnbridge

run: build tool-codex ## Run the worker with the pinned Codex and your own login
	TURNBRIDGE_CODEX_BIN="$(CURDIR)/$(CODEX)" .tools/bin/turnbridge serve $(ARGS)

demo: tool-codex ## Show a job on the real Codex with a scripted model; needs no account
	go run ./test/demo

# -count=1, because Go's test cache cannot see the programs that tests build and run.
# RAPID_SEED fixes the cases of the property tests. Vetting is left to lint.
test: tool-codex tool-nats tool-js ## Run every test under the race detector
	RAPID_SEED=$${RAPID_SEED:-1} go test -race -count=1 -vet=off -parallel 4 $(ARGS) ./...

# The linter's cache holds absolute paths, so two checkouts cannot share one.
lint: $(if $(filter file,$(origin LINT)),tool-lint) ## Run go vet and golangci-lint
	go vet ./...
	GOLANGCI_LINT_CACHE="$(CURDIR)/.tools/lint-cache" "$(LINT)" run ./...

bench: tool-codex ## Run the benchmarks; ARGS passes flags
	go run ./test/bench $(ARGS)

chaos: tool-codex ## Run workers and a cluster under faults; ARGS passes flags
	go run ./test/chaos $(ARGS)

soak: tool-codex ## Let 2,000 sessions come and go, each with an MCP server
	go test -count=1 -timeout 1h -v -run ComeAndGo ./test/e2e -churn 2000

fuzz: tool-codex ## Run each fuzz test for FUZZTIME
	@set -e; dirs=$$(go list -f '{{.Dir}}' ./...); echo "$$dirs" | while read -r dir; do \
		for name in $$(cat "$$dir"/*_test.go 2>/dev/null | sed -n 's/^func \(Fuzz[[:alnum:]_]*\)(.*testing\.F).*/\1/p'); do \
			echo "$$name"; go test -run '^$$' -fuzz "^$$name\$$" -fuzztime $(FUZZTIME) "$$dir"; \
		done; \
	done

schema: ## Regenerate the JSON Schema and AsyncAPI files
	go generate ./schema/...

dist: ## Build an archive for each of PLATFORMS in dist/
	rm -rf dist
	@set -e; for platform in $(PLATFORMS); do \
		os=$${platform%/*}; arch=$${platform#*/}; name=turnbridge_$(VERSION)_$${os}_$$arch; \
		mkdir -p dist/$$name; \
		CGO_ENABLED=0 GOOS=$$os GOARCH=$$arch go build -trimpath -ldflags '-s -w $(STAMP)' -o dist/$$name/ ./cmd/turnbridge; \
		cp README.md dist/$$name; \
		tar -C dist -czf dist/$$name.tar.gz $$name; \
		rm -r dist/$$name; \
		echo dist/$$name.tar.gz; \
	done

clean: ## Remove .tools and dist
	rm -rf .tools dist

tool-codex:
	@$(CODEX) --version 2>/dev/null | grep -qx 'codex-cli $(CODEX_VERSION)' || { \
		echo "installing Codex $(CODEX_VERSION)"; rm -rf .tools/codex; mkdir -p .tools/codex; \
		npm install --prefix .tools/codex --no-save --no-package-lock --no-audit --no-fund @openai/codex@$(CODEX_VERSION); }

tool-nats:
	@$(call go-tool,nats,github.com/nats-io/natscli/nats,$(NATS_VERSION))

tool-js:
	@grep -qsx '$(JS_PACKAGES)' .tools/js/installed || { \
		echo "installing $(JS_PACKAGES)"; rm -rf .tools/js; mkdir -p .tools/js; \
		npm install --prefix .tools/js --no-save --no-package-lock --no-audit --no-fund --ignore-scripts --loglevel=error $(JS_PACKAGES) && \
		echo '$(JS_PACKAGES)' > .tools/js/installed; }

tool-lint:
	@$(call go-tool,golangci-lint,github.com/golangci/golangci-lint/v2/cmd/golangci-lint,$(LINT_VERSION))
