# `build`, `test`, `demo`, `install` and `dist` need only Go. docs/testing.md covers the rest.

VERSION ?= 0.1.0
PREFIX  ?= /usr/local
DIST    ?= dist
ARCHES  ?= amd64 arm64

export CGO_ENABLED = 0
# Property tests repeat themselves unless another seed is given.
export RAPID_SEED ?= 1

GO_LDFLAGS = -s -w -X main.version=$(VERSION)
SOURCES    = go.mod $(shell find bpf cmd internal -type f)

.PHONY: build test demo bench vmtest lint generate install dist clean

# A real target, so that `sudo make install` after `make` needs no Go on root's PATH.
build bin/.built:
	go build -ldflags '$(GO_LDFLAGS)' -o bin/ ./cmd/*
	sh packaging/manuals.sh
	@touch bin/.built
bin/.built: $(SOURCES)

test:
	go test $(TESTFLAGS) ./...

demo:
	go build -ldflags '$(GO_LDFLAGS)' -o bin/ ./cmd/agentsuite-provider
	go run ./demo bin/agentsuite-provider

bench:
	go run ./bench

vmtest:
	go run ./vmtest matrix

lint:
	go vet ./...
	golangci-lint run ./...

generate:
	go generate ./...

install: bin/.built
	sh packaging/install.sh bin '$(DESTDIR)' '$(PREFIX)'
ifneq ($(filter /usr /usr/local,$(DESTDIR)$(PREFIX)),)
	AGENTSUITE_PREFIX='$(PREFIX)' packaging/deb/postinst configure
endif

dist: export GOFLAGS := $(shell go env GOFLAGS 2>/dev/null) -trimpath
dist: build
	LDFLAGS='$(GO_LDFLAGS)' sh packaging/dist.sh '$(DIST)' '$(VERSION)' $(ARCHES)

clean:
	rm -rf bin dist
