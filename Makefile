PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint bench gpu-check protos

demo: $(VENV)/.ready
	$(BIN)/profkit summarize sample_traces/run.pb

test: $(VENV)/.ready
	$(BIN)/pytest -q -n auto $(ARGS)

lint: $(VENV)/.ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

bench: $(VENV)/.ready
	$(BIN)/python benchmarks/speed.py $(ARGS)

# $(PYTHON) needs PyTorch and profkit's dependencies. Nothing is installed or downloaded.
gpu-check:
	PYTHONPATH="$(CURDIR):$(CURDIR)/benchmarks/causes$${PYTHONPATH:+:$$PYTHONPATH}" \
		$(PYTHON) benchmarks/gpu/check.py $(ARGS)

# Compiles each schema to a descriptor, which any recent protobuf runtime can load.
protos: $(VENV)/.ready
	$(BIN)/pip install -q grpcio-tools
	for proto in protos/*.proto; do \
		$(BIN)/python -m grpc_tools.protoc -Iprotos $$proto \
			-o profkit/formats/schemas/$$(basename $$proto .proto).binpb || exit 1; \
	done

$(VENV)/.ready: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -e '.[dev]'
	touch $@
