PYTHON ?= python3
BIN := .venv/bin
REFERENCE ?= ../shared/reference
KILLS ?= 200
SEQUENCES ?= 100

.PHONY: install browser demo test test-system test-live test-team test-cluster test-remote test-install test-weights test-readers test-release environments soak lint bench

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev,ray]'
	touch $@

# A failure here, as on a system other than Debian, costs only the browser tests, which then say what they lack.
browser: install
	-command -v chromium || command -v chromium-browser || test -x $(BIN)/chromium || scripts/unpack_chromium.sh .venv

demo: install
	$(BIN)/robo-assets demo demo

test: browser
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

test-system: install
	$(BIN)/pytest -m system --numprocesses 2

# These mostly wait for Dagster's daemon, so each file gets a process.
test-live: browser
	$(BIN)/pytest -m live --numprocesses 3 --dist loadfile

# Dagster's Postgres storage and dg each pin their own Dagster, so they go into a layer over .venv.
.venv/team/installed: .venv/installed
	$(BIN)/python -m venv .venv/team
	$(BIN)/python -c 'import site; print(f"import site; site.addsitedir({site.getsitepackages()[0]!r})")' \
		> "$$(echo .venv/team/lib/python3*/site-packages)/base.pth"
	.venv/team/bin/pip install --quiet --editable '.[postgres]' 'dagster-dg-cli>=1.13'
	touch $@

test-team: .venv/team/installed
	.venv/team/bin/python -m pytest -m team --numprocesses 2 robo_assets_tests/orchestration/test_team.py

# Ray runs in a network namespace that has only loopback.
test-cluster: install
	unshare --net --map-root-user sh -c 'ip link set lo up && $(BIN)/pytest -m cluster'

# gcsfs brings Google's clients, which other libraries would pick up, so it goes into a layer over .venv.
.venv/remote/installed: .venv/installed
	$(BIN)/python -m venv $(@D)
	$(BIN)/python -c 'import site; print(f"import site; site.addsitedir({site.getsitepackages()[0]!r})")' \
		> "$$(echo $(@D)/lib/python3*/site-packages)/base.pth"
	$(@D)/bin/pip install --quiet --constraint constraints.txt gcsfs==2026.12.0
	micromamba create --yes --quiet --prefix "$(CURDIR)/$(@D)/seaweedfs" --channel conda-forge seaweedfs=4.18
	touch $@

# The servers and their clients run in a network namespace that has only loopback.
test-remote: .venv/remote/installed .venv/lerobot/installed
	unshare --net --map-root-user sh -c 'ip link set lo up && $(BIN)/pytest -m remote'

test-install: browser
	$(BIN)/pytest -m install -k 'not newest_python'

# What is too slow for every change.
test-release: browser environments soak test-install
	$(BIN)/pytest -m install -k newest_python
	$(BIN)/pytest -m readers -k zarr_pusht --numprocesses 2

test-weights: install
	$(BIN)/pytest -m weights -rsP

.venv/lerobot/installed: .venv/installed scripts/lerobot_environment.sh
	scripts/lerobot_environment.sh $(@D) 0.4.4 '4.*'
	touch $@

.venv/lerobot_v21/installed: .venv/installed scripts/lerobot_environment.sh
	scripts/lerobot_environment.sh $(@D) 0.3.3 3.6.0
	touch $@

.venv/lerobot_newest/installed: .venv/installed scripts/newest_lerobot_environment.sh
	scripts/newest_lerobot_environment.sh "$(CURDIR)/$(@D)" 0.7.1
	touch $@

# TFDS goes into a layer over .venv, whose TensorFlow it uses.
.venv/tfds/installed: .venv/installed
	$(BIN)/python -m venv $(@D)
	$(BIN)/python -c 'import site; print(f"import site; site.addsitedir({site.getsitepackages()[0]!r})")' \
		> "$$(echo $(@D)/lib/python3*/site-packages)/base.pth"
	$(@D)/bin/pip install --quiet --constraint constraints.txt tensorflow-datasets==4.9.10
	touch $@

environments: .venv/lerobot/installed .venv/lerobot_newest/installed .venv/lerobot_v21/installed .venv/tfds/installed

test-readers: browser environments
	$(BIN)/pytest -m readers -k 'not zarr_pusht' --numprocesses 2

soak: install
	SOAK_KILLS=$(KILLS) SOAK_SEQUENCES=$(SEQUENCES) $(BIN)/pytest -m soak --numprocesses 2 --timeout 0

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/converters/installed: .venv/installed
	$(BIN)/python -m venv $(@D)
	$(@D)/bin/pip install --quiet 'forge-robotics[lerobot,video,zarr]==0.2.0' 'macrodata-refiner[mcap,video,zarr]==0.3.9'
	touch $@

# litData goes into a layer too. torchvision, which it asks for, would bring its own torch.
.venv/litdata/installed: .venv/installed
	$(BIN)/python -m venv $(@D)
	$(BIN)/python -c 'import site; print(f"import site; site.addsitedir({site.getsitepackages()[0]!r})")' \
		> "$$(echo $(@D)/lib/python3*/site-packages)/base.pth"
	$(@D)/bin/pip install --quiet --constraint constraints.txt boto3 lightning-utilities obstore tifffile
	$(@D)/bin/pip install --quiet --no-deps litdata==0.2.78
	touch $@

bench: install .venv/lerobot/installed .venv/converters/installed .venv/litdata/installed
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[bench]'
	$(BIN)/python -m benchmarks --reference '$(REFERENCE)' $(BENCH)
