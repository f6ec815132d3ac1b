# Builds run as the calling user. Only installing packages and running kernel work use sudo.
CARGO := scripts/cargo.sh
AS_ROOT := scripts/as-root.sh
PYTHON_TOOLS := target/tools/python/bin
RELEASE := $(or $(CARGO_TARGET_DIR),target)/release
OTHER_LAYOUT := intercrop-weave/other-layout,intercrop-balance/other-layout,intercrop-snapshot/other-layout

.PHONY: build setup deb demo test test-kernels lint bench fuzz

build: setup
	@$(CARGO) build --release --locked -p intercrop

setup:
	@scripts/setup.sh

deb: build
	@scripts/deb.sh $(RELEASE)/intercrop $(RELEASE)

demo: build
	@$(AS_ROOT) $(RELEASE)/intercrop lab run failover

test:
	@scripts/setup.sh test
	@scripts/test.sh

test-kernels: deb
	@scripts/setup.sh kernels
	@$(CARGO) test --locked -p intercrop-datapath --tests --config "target.'cfg(all())'.runner = ['$(CURDIR)/scripts/oldest-kernel.sh']"
	@scripts/oldest-kernel.sh $(RELEASE)/intercrop doctor
	@SYSTEMD=1 scripts/oldest-kernel.sh packaging/trial.sh $$(ls -t $(RELEASE)/intercrop_*.deb | head -n 1)

lint:
	@scripts/setup.sh lint
	$(PYTHON_TOOLS)/ruff format --no-cache --check
	$(PYTHON_TOOLS)/ruff check --no-cache
	$(PYTHON_TOOLS)/mypy --strict --cache-dir /dev/null crates/member/python/src examples/snapshots examples/woven
	$(CARGO) fmt --all --check
	$(CARGO) clippy --workspace --all-targets --features intercrop-fuzz/libfuzzer --locked -- -D warnings

# make bench B=NAME [SOAK=1] [ONLY=outage,bird]
bench:
	@test -n "$(B)" || { echo "name a benchmark: make bench B=failover, loss, clock, balance, snapshot, p4, react, paths, sim, chaos or delay" >&2; exit 2; }
	@scripts/setup.sh $(if $(filter sim,$(B)),ns3,bench)
ifeq ($(B),chaos)
	@$(CARGO) build --release --locked -p intercrop -p intercrop-bench --features $(OTHER_LAYOUT)
	@cp $(RELEASE)/intercrop $(RELEASE)/intercrop-other-layout
endif
	@$(CARGO) build --release --locked -p intercrop -p intercrop-bench
	@$(AS_ROOT) $(RELEASE)/intercrop-bench $(B) $(if $(filter 1,$(SOAK)),--soak) $(if $(ONLY),--only $(ONLY))

# make fuzz [TIME=seconds] [ONLY="frames p4"]
fuzz: setup
	@fuzz/run.sh $(or $(TIME),60) $(ONLY)
