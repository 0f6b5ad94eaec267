PYTHON ?= python3
VENV ?= .venv
# Tests also wait for timeouts, so this is one more than two cores can keep busy.
JOBS ?= 3
BIN := $(abspath $(VENV))/bin
READY := $(VENV)/.ready
OTHERS := test/pytest_plugin/others.txt

.PHONY: demo test lint format bench gpu

demo: $(READY)
	cd examples && "$(BIN)/python" -m unittest -v

test: $(READY)
	"$(BIN)/python" -m pytest --numprocesses=$(JOBS) --dist=loadscope

lint: $(READY)
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"

format: $(READY)
	"$(BIN)/ruff" check --fix-only .
	"$(BIN)/ruff" format .

bench: $(READY)
	"$(BIN)/python" benchmarks/everything.py --chart docs/benchmarks.svg

# This uses $(PYTHON) as it is, and not the environment that the other targets make.
gpu:
	$(PYTHON) -m test.gpu $(ARGS)

$(READY): pyproject.toml setup.py requirements-dev.txt $(OTHERS)
	$(PYTHON) -m venv "$(VENV)"
	"$(BIN)/python" -m pip install --quiet -r requirements-dev.txt -e .
	"$(BIN)/python" -m pip install --quiet --upgrade --no-deps --target "$(VENV)/others" -r $(OTHERS)
	touch "$@"
