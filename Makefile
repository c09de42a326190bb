PYTHON ?= python3
BIN := .venv/bin
QUICKSTART_DATA := configs/quickstart_data

.PHONY: setup demo test test-methods test-vllm test-servers test-install lint bench gpu chaos

setup: .venv/installed $(QUICKSTART_DATA)

# pip prefers 2.13.0+cpu wherever it can see that build. TORCH=torch takes the newest build instead.
TORCH ?= torch==2.13.0
.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet "$(TORCH)"
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

$(QUICKSTART_DATA): configs/make_quickstart_data.py | .venv/installed
	$(BIN)/python $< $@
	@touch $@

.venv-vllm/installed: pyproject.toml tests/vllm/install.sh
	PYTHON=$(PYTHON) tests/vllm/install.sh .venv-vllm
	touch $@

demo: setup
	@$(BIN)/pawl run configs/quickstart.yaml

test: setup
	$(BIN)/pytest --numprocesses 2 --dist loadfile

test-methods: setup
	$(BIN)/pytest --numprocesses 2 tests/methods/runs

test-vllm: .venv-vllm/installed
	.venv-vllm/bin/pytest tests/vllm

.servers:
	micromamba create --yes --quiet --prefix $(CURDIR)/$@ --channel conda-forge postgresql seaweedfs

test-servers: setup .servers
	PATH="$(CURDIR)/.servers/bin:$$PATH" $(BIN)/pytest tests/team

test-install: setup
	TORCH="$(TORCH)" $(BIN)/pytest tests/install

bench: setup .venv-vllm/installed
	$(BIN)/python -m benchmarks.peers --vllm-python .venv-vllm/bin/python $(ARGS)

# In whatever environment $(PYTHON) has: it installs nothing, and needs no network, Prefect or MLflow.
gpu:
	$(PYTHON) -m pytest tests/engine tests/stages
	$(PYTHON) -m benchmarks.peers $(ARGS)

chaos: setup
	PYTHONPATH=tests $(BIN)/python -m chaos $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
