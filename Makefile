CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/tensorfs
TOOLS := $(CACHE)/tools
VENV := $(CACHE)/venv
WITH_TOOLS := PATH="$(VENV)/bin:$(TOOLS)/bin:$$PATH" HF_HOME="$(CACHE)"

# Stamps are named after the pins' content, so that every clone shares one installation.
CONDA_PINS := integration/interop/environment.yml
PIP_PINS := integration/interop/requirements.txt
checksum = $(firstword $(shell cat $(1) | cksum))
TOOLS_READY := $(TOOLS)/ready-$(call checksum,$(CONDA_PINS))
VENV_READY := $(VENV)/ready-$(call checksum,$(CONDA_PINS) $(PIP_PINS))

# integration/compat has a target of its own.
PACKAGES = $(filter-out tensorfs/integration/compat,$(shell go list ./...))

# Without these, a process that has the race detector sleeps for a second as it ends,
# and spends half its time on mapping memory anew for each large buffer.
export GORACE += atexit_sleep_ms=0 clear_shadow_mmap_threshold=16777216

.PHONY: build dist test race compat purego example cross lint lint-go lint-python interop bench venv
.PHONY: soak soak-go soak-kills soak-race soak-interop

build:
	CGO_ENABLED=0 go build -o bin/tensorfs ./cmd/tensorfs

# CI empties DIST_FLAGS, so that it need not compile every package once more.
ARCHES = amd64 arm64
DIST_FLAGS = -trimpath
dist:
	GOFLAGS="$(GOFLAGS) $(DIST_FLAGS)" cmd/tensorfs/dist/build $(ARCHES)

# Go's test cache cannot see the binary that the integration tests build.
test:
	go test -count=1 -timeout 30m $(PACKAGES)

race:
	go test -count=1 -race -timeout 40m $(PACKAGES)

# A check that is skipped would pass for a promise kept, and with CI set a skip fails.
compat:
	CI=true go test -count=1 -timeout 30m ./integration/compat

# The portable kernels are what arm64 runs.
purego:
	go test -tags purego ./store/internal/storage/codec ./store/internal/storage/quant

example:
	go run ./integration/example

cross:
	CGO_ENABLED=0 GOOS=linux GOARCH=arm64 go build ./...
	CGO_ENABLED=0 GOOS=darwin GOARCH=arm64 go build ./...
	CGO_ENABLED=0 GOOS=darwin GOARCH=amd64 go build ./...

lint: lint-go lint-python

lint-go:
	! gofmt -l . | sed 's/$$/: needs gofmt/' | grep .
	go vet ./...
	go run github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0 run

lint-python: venv
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy

INTEROP = integration/interop
interop: build venv
	$(WITH_TOOLS) $(VENV)/bin/pytest $(INTEROP) -m 'not soak' $(ARGS)

# The same tests, with every case where CI takes a sample.
soak: soak-go soak-kills soak-race soak-interop

soak-go:
	TENSORFS_SOAK=1 go test -count=1 -timeout 3h -skip '^TestKills$$' $(PACKAGES)

# -v prints how often each command was killed. There are more stores than cores, as each waits for the disk.
soak-kills:
	TENSORFS_SOAK=1 go test -count=1 -timeout 3h -v -parallel 4 -run '^TestKills$$' ./integration/crash

soak-race:
	TENSORFS_SOAK=1 go test -count=1 -timeout 3h -race $(PACKAGES)

soak-interop: build venv
	$(WITH_TOOLS) $(VENV)/bin/pytest integration/interop -m soak $(ARGS)

bench: venv
	$(WITH_TOOLS) go run ./integration/bench $(ARGS)

venv: $(VENV_READY)

$(TOOLS_READY):
	micromamba create --yes --prefix $(TOOLS) --file $(CONDA_PINS)
	touch $@

$(VENV_READY): | $(TOOLS_READY)
	$(TOOLS)/bin/python -m venv --clear --system-site-packages $(VENV)
	$(VENV)/bin/pip install --quiet --requirement $(PIP_PINS)
	touch $@
