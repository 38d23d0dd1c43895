PYTHON_VERSION := $(shell cat .python-version)
# The first interpreter of that version: by its name, as the default, from pyenv, or from uv.
PYTHON ?= $(shell for candidate in python$(PYTHON_VERSION) python3 \
	"$$(pyenv prefix $(PYTHON_VERSION) 2>/dev/null)/bin/python3" \
	"$$(uv python find --system $(PYTHON_VERSION) 2>/dev/null)"; do \
	"$$candidate" --version 2>/dev/null | grep -qF "Python $(PYTHON_VERSION)." \
	&& echo "$$candidate" && break; done)
REQUIRED_PYTHON = $(or $(PYTHON),$(error Python $(PYTHON_VERSION) was not found. Run \
	`uv python install $(PYTHON_VERSION)`, or pass PYTHON=/path/to/python$(PYTHON_VERSION)))
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: demo test test-image test-slurm lint lint-workflows lock

demo: $(INSTALLED)
	rm -rf demo/bids demo/out
	$(BIN)/statecast-simulate demo/bids --layout raw --subjects 16
	$(BIN)/statecast demo/bids demo/out participant
	$(BIN)/statecast demo/bids demo/out group --training-steps 300
	@echo "Open $(CURDIR)/demo/out/group.html"

test: $(INSTALLED)
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

# These two need root.
test-image: $(INSTALLED)
	$(BIN)/pytest tests/integration/test_image.py

test-slurm: $(INSTALLED)
	apt-get update -qq
	DEBIAN_FRONTEND=noninteractive apt-get install --yes -qq slurmctld slurmd slurm-client munge
	$(BIN)/pytest tests/integration/test_slurm.py

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lint-workflows: build/linters
	PATH="$(CURDIR)/build/linters/bin:$$PATH" actionlint
	build/linters/bin/shellcheck .ci/run container/install.sh

build/linters:
	micromamba create --yes --quiet --prefix "$(CURDIR)/$@" --channel conda-forge actionlint shellcheck

boutiques.json: $(INSTALLED) $(wildcard bidsapp/cli/*.py) bidsapp/settings.py bidsapp/__init__.py
	$(BIN)/python -m bidsapp.cli.descriptor > $@

.venv/pyvenv.cfg: .python-version
	"$(REQUIRED_PYTHON)" -m venv --clear .venv

$(INSTALLED): .venv/pyvenv.cfg requirements.lock requirements-dev.lock pyproject.toml
	$(BIN)/pip install --requirement requirements.lock --requirement requirements-dev.lock
	$(BIN)/pip install --quiet --no-deps --editable .
	touch $@

# Resolve pyproject.toml afresh. torch's local tag and its GPU libraries depend on the machine.
FREEZE = build/lock/bin/pip freeze --exclude statecast | sed 's/+cpu$$//' | grep -vE '^(nvidia|cuda|triton)'
lock:
	"$(REQUIRED_PYTHON)" -m venv --clear build/lock
	build/lock/bin/pip install --only-final :all: .
	$(FREEZE) > requirements.lock
	build/lock/bin/pip install --only-final :all: '.[dev]'
	$(FREEZE) | grep -vxFf requirements.lock > requirements-dev.lock
	rm -rf build
