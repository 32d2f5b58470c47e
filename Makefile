VERSION ?= $(shell sed -n 's/^appVersion: //p' deploy/chart/Chart.yaml)
IMAGE ?= taintkeeper:$(VERSION)
CONTAINER_TOOL ?= docker
NAMESPACE ?= taintkeeper-system
FUZZTIME ?= 30s
SOAK ?= 10m
export KUBERNETES_VERSION ?= 1.34.3

# For a release. Without COSIGN_KEY, cosign signs with the identity of the workflow, or asks for yours.
DIST ?= dist
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64
release = VERSION='$(VERSION)' REGISTRY='$(REGISTRY)' DIST='$(DIST)' PLATFORMS='$(PLATFORMS)' SOURCE_URL='$(SOURCE_URL)' \
	COSIGN_KEY='$(COSIGN_KEY)' hack/release.sh

# Minimizing each new input would otherwise take up all of a short run.
fuzz_flags = -fuzztime=$(FUZZTIME) -fuzzminimizetime=20x

# An image is REPOSITORY[:TAG] or REPOSITORY@DIGEST, and a registry may have a port.
image_tag = $(word 2,$(subst :, ,$(notdir $(IMAGE))))
ifneq ($(findstring @,$(IMAGE)),)
image_values = image.repository=$(word 1,$(subst @, ,$(IMAGE))),image.digest=$(word 2,$(subst @, ,$(IMAGE)))
else
image_values = image.repository=$(patsubst %:$(image_tag),%,$(IMAGE)),image.tag=$(or $(image_tag),latest)
endif

.PHONY: help build demo dev test test-unit test-guards test-integration test-faults test-cluster test-release soak fuzz bench lint \
	vulncheck docs manifests install push image deploy dist release github-release

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  %-18s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Build bin/taintkeeper, and its kubectl plugin name
	go build -o bin/taintkeeper ./cmd/taintkeeper
	ln -sf taintkeeper bin/kubectl-taintkeeper

demo: ## Show taintkeeper at work on a real control plane, on loopback
	@go -C test run ./demo

dev: build ## Leave that control plane running, and print its kubeconfig
	@go -C test build -o ../bin/demo ./demo
	@cd test && exec ../bin/demo -keep

test: test-unit test-guards test-integration ## Run all but the long tests; takes KUBERNETES_VERSION

# The tests of these packages run in one goroutine, so the race detector would only slow them.
pure = ./policy/planner ./internal/backfill/schedule ./internal/simulation
long = TestFaults|TestTheCheckerFails|TestUpgrading|TestALargePolicyLeaves|TestTheSecretPaths|TestAdmissionPolicies|TestTheGateFollows

test-unit: ## Run the unit and property tests, and the simulation
	go test $(pure)
	go test -race $$(go list ./... | grep -vxF "$$(go list $(pure))")

test-guards: ## Check that the simulation fails when the code is broken
	go -C test test -count=1 -timeout=20m ./mutants

test-integration: ## Run the tests that need a control plane, with the race detector
	go -C test test -race -count=1 -timeout=40m -p=1 -parallel=3 -skip='$(long)' $(TEST_FLAGS) ./integration ./certmanager ./docs

test-faults: ## Run the long tests: faults under load, an upgrade and a rollback, and outages that take long
	go -C test test -race -count=1 -timeout=40m -run='$(long)' $(TEST_FLAGS) ./integration

test-cluster: ## Run the image and the chart on three real kubelets; needs Linux, root and buildah
	@[ "$$(uname -s)" = Linux ] && [ "$$(id -u)" = 0 ] || { echo "make test-cluster needs Linux and root" >&2; exit 1; }
	@command -v buildah >/dev/null || { echo "make test-cluster needs buildah" >&2; exit 1; }
	go -C test test -count=1 -timeout=60m -v ./kubelets -kubelets $(TEST_FLAGS)

test-release: ## Release to a registry on loopback, and install from there
	go -C test test -count=1 -timeout=40m $(TEST_FLAGS) ./release

soak: ## Run the fault suite for SOAK, with a new seed
	go -C test test -count=1 -timeout=0 -v -run TestFaults ./integration -soak=$(SOAK) -seed=$$(date +%s)

fuzz: ## Fuzz each parser for FUZZTIME
	go test -run='^$$' -fuzz=FuzzParse $(fuzz_flags) ./internal/taint
	go test -run='^$$' -fuzz=FuzzParse $(fuzz_flags) ./policy
	go test -run='^$$' -fuzz=FuzzLedger $(fuzz_flags) ./policy/planner
	go test -run='^$$' -fuzz=FuzzInventory $(fuzz_flags) ./internal/importers/kubespray
	go test -run='^$$' -fuzz=FuzzRead $(fuzz_flags) ./internal/audit/query

ifeq ($(origin KUBERNETES_VERSION),file)
bench: KUBERNETES_VERSION = 1.37.2
endif
bench: ## Measure taintkeeper beside its floor and the built-in policies; takes BENCH=REGEXP and KUBERNETES_VERSION
	go -C test test -run='^$$' -bench='$(or $(BENCH),.)' -benchtime=1x -timeout=120m ./bench

# The linter's cache holds file paths, so one that checkouts share gives findings for another's files.
lint: export GOLANGCI_LINT_CACHE = $(CURDIR)/bin/lint-cache
lint: ## Run golangci-lint and go vet, lint the workflows, and check that the manifests are current
	lint=$$(hack/tool.sh golangci-lint) && for module in . test hack/image; do (cd $$module && $$lint run && go vet ./...) || exit 1; done
	$$(hack/tool.sh actionlint) .github/workflows/*.yaml examples/gitops/.github/workflows/*.yaml
	hack/render.sh | diff -u deploy/install.yaml -
	hack/render.sh birth | diff -u deploy/birth/binding.yaml -

vulncheck: ## Look for known vulnerabilities in the code that the command uses; needs the network
	$$(hack/tool.sh govulncheck) ./...

docs: ## Generate the command reference, and the output in the docs' console examples
	go test ./cmd/taintkeeper -run TestTheCommandReference -update
	go -C test test -count=1 ./docs -update

manifests: ## Generate deploy/install.yaml and deploy/birth from the chart
	go test ./internal/taint -run TestTheChartKnows -update
	hack/render.sh >deploy/install.yaml
	hack/render.sh birth >deploy/birth/binding.yaml

install: ## Push the image to REGISTRY, install it in the current cluster, and install the command; takes HELM_FLAGS
	image=$$($(release) push) && $(MAKE) --no-print-directory deploy IMAGE=$$image
	go install -ldflags "-X main.version=$(VERSION)" ./cmd/taintkeeper

push: ## Build the image for amd64 and arm64 with no container engine, push it to REGISTRY, and print its name
	@$(release) push

image: ## Build IMAGE from the Dockerfile, with CONTAINER_TOOL
	$(CONTAINER_TOOL) build --build-arg VERSION=$(VERSION) $(BUILD_FLAGS) --tag $(IMAGE) .

deploy: ## Install or upgrade IMAGE in the current cluster; takes HELM_FLAGS
	$$(hack/tool.sh helm) upgrade --install taintkeeper deploy/chart --namespace $(NAMESPACE) --create-namespace \
		--reset-then-reuse-values --set-string image.digest=,$(image_values) $(HELM_FLAGS)

dist: ## Build the files of a release in DIST; takes VERSION, REGISTRY and SOURCE_URL
	$(release) dist

release: dist ## Build those, push the image and the chart to REGISTRY, and sign them all; takes COSIGN_KEY
	$(release) publish

github-release: release ## Do that, and attach the files to a release of the tag VERSION on GitHub
	gh release create '$(VERSION)' '$(DIST)'/* --verify-tag --notes 'CHANGELOG.md has the upgrade steps.' \
		$(if $(findstring -,$(VERSION)),--prerelease)
