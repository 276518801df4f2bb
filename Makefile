# `build`, `test` and `demo` need only Go. docs/testing.md lists what the other targets need.

VERSION ?= 0.1.0
GO      ?= go

export CGO_ENABLED = 0

LDFLAGS = -s -w -X main.version=$(VERSION)

.PHONY: build test demo bench vmtest lint generate install dist clean

build:
	$(GO) build -ldflags '$(LDFLAGS)' -o bin/ ./cmd/*

test:
	$(GO) test $(TESTFLAGS) ./...

demo: build
	$(GO) run ./demo bin/agentsuite-provider

bench:
	$(GO) run ./bench

vmtest:
	$(GO) run ./vmtest matrix

lint:
	$(GO) vet ./...
	golangci-lint run ./...

generate:
	$(GO) generate ./...

clean:
	rm -rf bin dist
