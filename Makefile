GOLANGCI_VERSION := v2.16.0
GOLANGCI := .tools/golangci-lint-$(GOLANGCI_VERSION)/golangci-lint
MODULES := . example example/services torture bench
PORTABLE := $(filter-out bench,$(MODULES))

SERVERS := redis-6.2 redis-8 valkey
SERVER_PACKAGES := ./runtime/... ./cmd/lockctl/...

# Tests the packages $(1). Leases run in real time, and a compiler beside them can starve a
# renewal. So all is compiled first, and then one package runs at a time.
# The test cache cannot see a change of redis-server, hence -count=1.
go_test = go list -race -test -deps -export $(1) >/dev/null && go test -race -p 1 -count=1 -timeout 30m $(1)

# Runs the command $(1) with a Redis server: the one named $(2), or any.
with_redis = server=$$(scripts/redis-server.sh $(2)) && export LOCKGEN_REDIS_SERVER="$$server" LOCKGEN_REQUIRE_REDIS=1 && $(1)
# Runs the command $(1) in the modules $(2), or in all.
in_modules = for module in $(or $(2),$(MODULES)); do (cd $$module && $(1)) || exit; done

.PHONY: test test-servers $(SERVERS:%=test-%) lint generate check-generated cross bench availability torture

test:
	$(call with_redis,$(call in_modules,$(call go_test,./...)))

test-servers: $(SERVERS:%=test-%)

$(SERVERS:%=test-%): test-%:
	$(call with_redis,$(call go_test,$(SERVER_PACKAGES)),$*)

lint: $(GOLANGCI)
	$(call in_modules,go mod tidy -diff && go vet ./... && "$(CURDIR)/$(GOLANGCI)" run ./...)

$(GOLANGCI):
	GOBIN="$(CURDIR)/$(@D)" go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_VERSION)

generate:
	$(call in_modules,go tool lockgen ./...)

check-generated:
	$(call in_modules,go tool lockgen -check ./...)

cross:
	$(call in_modules,GOOS=darwin GOARCH=arm64 go build -o /dev/null ./...,$(PORTABLE))
	$(call in_modules,GOOS=windows GOARCH=amd64 go build -o /dev/null ./...,$(PORTABLE))

bench:
	$(call with_redis,cd bench && go run . $(ARGS))

availability:
	$(call with_redis,cd bench && go run ./availability $(ARGS))

torture:
	$(call with_redis,cd torture && go run . $(ARGS))
