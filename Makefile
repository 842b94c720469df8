PYTHON ?= python3
BIN := .venv/bin
REFERENCE ?= ../shared/reference
KILLS ?= 48
SEQUENCES ?= 8

# Every command and worker that a test starts would compile its imports again.
unexport PYTHONDONTWRITEBYTECODE
export UV_FIND_LINKS := $(CURDIR)/.venv/wheels

.PHONY: install preinstall browser environments demo lint test test-builds test-system test-readers test-weights test-install
.PHONY: test-live test-team test-network test-cluster test-remote soak test-release bench

install: .venv/installed

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev,ray]'
	touch $@

# uv does not read pip's settings, which may lead to a build of torch without gigabytes of CUDA.
.venv/wheels/downloaded: constraints.txt | $(BIN)/pip
	$(BIN)/pip download --quiet --constraint constraints.txt --no-deps --dest $(@D) torch
	touch $@

# Does the work of `install` with uv, which is several times faster.
preinstall: .venv/wheels/downloaded
	$(BIN)/pip install --quiet --constraint constraints.txt uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --constraints constraints.txt --editable '.[dev,ray]'
	touch .venv/installed

# A failure here, as on a system other than Debian, costs only the browser tests, which then say what they lack.
browser: install
	-command -v chromium || command -v chromium-browser || test -x $(BIN)/chromium || scripts/unpack_chromium.sh .venv

demo: install
	$(BIN)/robo-assets demo demo

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Other environments

# Dagster's Postgres storage and dg each pin their own Dagster.
.venv/team/installed: .venv/installed
	scripts/layer.sh $(@D) --editable '.[postgres]' 'dagster-dg-cli>=1.13'
	touch $@

# gcsfs brings Google's clients, which other libraries would pick up.
.venv/remote/installed: .venv/installed
	scripts/layer.sh $(@D) --constraint constraints.txt gcsfs==2026.12.0
	micromamba create --yes --quiet --prefix "$(CURDIR)/$(@D)/seaweedfs" --channel conda-forge seaweedfs=4.18
	touch $@

.venv/tfds/installed: .venv/installed
	scripts/layer.sh $(@D) --constraint constraints.txt tensorflow-datasets==4.9.10
	touch $@

.venv/lerobot/installed: .venv/installed scripts/lerobot_environment.sh
	scripts/lerobot_environment.sh $(@D) 0.4.4 '4.*'
	touch $@

.venv/lerobot_v21/installed: .venv/installed scripts/lerobot_environment.sh
	scripts/lerobot_environment.sh $(@D) 0.3.3 3.6.0
	touch $@

.venv/lerobot_newest/installed: .venv/installed scripts/newest_lerobot_environment.sh
	scripts/newest_lerobot_environment.sh "$(CURDIR)/$(@D)" 0.7.1
	touch $@

.venv/converters/installed: .venv/installed
	$(BIN)/python -m venv $(@D)
	$(@D)/bin/pip install --quiet 'forge-robotics[lerobot,video,zarr]==0.2.0' 'macrodata-refiner[mcap,video,zarr]==0.3.9'
	touch $@

# litData asks for torchvision, which would bring its own torch.
.venv/litdata/installed: .venv/installed
	scripts/layer.sh $(@D) --constraint constraints.txt boto3 lightning-utilities obstore tifffile
	$(@D)/bin/python -m pip install --quiet --no-deps litdata==0.2.78
	touch $@

.venv/torchcodec/installed: .venv/installed
	$(BIN)/pip install --quiet --no-deps --target $(@D) torchcodec==0.11.1
	touch $@

READERS := .venv/lerobot_newest/installed .venv/lerobot/installed .venv/lerobot_v21/installed .venv/tfds/installed

environments: $(READERS)

# Tests

# The test files that use a marker. To collect all the others takes each process many seconds.
files_with = $(sort $(shell grep -rlw --include='test_*.py' 'mark\.$(1)' robo_assets_tests))
PARALLEL := $(BIN)/pytest --numprocesses 2 --dist worksteal
# Ray, the S3 server and their clients run in a network namespace that has only loopback.
ISOLATED := unshare --net --map-root-user sh -c 'ip link set lo up && exec "$$@"' sh $(BIN)/pytest

test: browser
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

# The next four and a short soak, in one run that shares the demo, the workers and the readers' processes.
test-builds: browser $(READERS) .venv/wheels/downloaded
	SOAK_KILLS=6 SOAK_SEQUENCES=2 $(PARALLEL) -m '(system or readers or weights or install or soak) and not release'

test-system: install
	$(PARALLEL) -m 'system and not release'

test-readers: browser $(READERS)
	$(PARALLEL) -m 'readers and not release'

test-weights: install
	$(BIN)/pytest -m weights -rsP $(call files_with,weights)

test-install: install .venv/wheels/downloaded
	$(BIN)/pytest -m 'install and not release' $(call files_with,install)

# The tests of one file share their servers.
test-live: browser
	$(BIN)/pytest -m live --numprocesses 2 --dist loadfile $(call files_with,live)

test-team: .venv/team/installed
	.venv/team/bin/python -m pytest -m team $(call files_with,team)

# The next two in one run.
test-network: .venv/remote/installed .venv/lerobot/installed
	$(ISOLATED) -m 'cluster or remote' $(call files_with,cluster) $(call files_with,remote)

test-cluster: install
	$(ISOLATED) -m cluster $(call files_with,cluster)

test-remote: .venv/remote/installed .venv/lerobot/installed
	$(ISOLATED) -m remote $(call files_with,remote)

soak: install
	SOAK_KILLS=$(KILLS) SOAK_SEQUENCES=$(SEQUENCES) $(PARALLEL) -m soak --timeout 0

# What is too slow for every change.
test-release: browser $(READERS) .venv/wheels/downloaded
	SOAK_KILLS=$(KILLS) SOAK_SEQUENCES=$(SEQUENCES) $(PARALLEL) -m 'release or soak' --timeout 0 --durations 15

bench: install .venv/lerobot/installed .venv/converters/installed .venv/litdata/installed .venv/torchcodec/installed
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[bench]'
	$(BIN)/python -m benchmarks --reference '$(REFERENCE)' $(BENCH)
