# uv creates VENV with the Python in .python-version, or with PYTHON if that is set, and downloads
# the interpreter if it is missing. Without uv on PATH, it is installed from PyPI into .venv-uv.
VENV ?= .venv
MARKERS ?= not slow and not network
BIN = $(VENV)/bin
LOCAL_UV = .venv-uv/bin/uv
UV := $(shell uv --version > /dev/null 2>&1 && echo uv || echo $(LOCAL_UV))
UV_PREREQUISITE = $(filter $(LOCAL_UV),$(UV))
SYNC = UV_PROJECT_ENVIRONMENT="$(VENV)" $(UV) sync --quiet --inexact --compile-bytecode \
	$(if $(PYTHON),--python "$(PYTHON)")

.PHONY: demo test test-all lint notebooks test-installs

demo: $(VENV)/installed
	@$(BIN)/stanreg demo

test: $(VENV)/installed-dev
	$(BIN)/stanreg setup
	$(BIN)/pytest -n 2 -q -m "$(MARKERS)" $(PYTEST_ARGS)

test-all:
	$(MAKE) test MARKERS=

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Runs every notebook, and writes its outputs into NOTEBOOKS_OUT.
NOTEBOOKS_OUT ?= notebooks
notebooks: $(VENV)/installed-dev
	$(BIN)/stanreg setup
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/jupyter nbconvert --to notebook --execute \
		--ExecutePreprocessor.record_timing=False --output-dir "$(NOTEBOOKS_OUT)" notebooks/*.ipynb

test-installs: | $(UV_PREREQUISITE)
	UV=$(UV) .ci/test-installs

# python3 runs outside the checkout: inside it, a pyenv shim fails if pyenv lacks .python-version.
$(LOCAL_UV):
	cd / && python3 -m venv "$(CURDIR)/.venv-uv"
	.venv-uv/bin/python -m pip install --quiet --only-binary :all: uv

$(VENV)/installed: pyproject.toml .python-version | $(UV_PREREQUISITE)
	$(SYNC) --no-dev
	@touch $@

$(VENV)/installed-dev: pyproject.toml .python-version | $(UV_PREREQUISITE)
	$(SYNC)
	@touch $@ $(VENV)/installed
