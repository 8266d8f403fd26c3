BIN := .venv/bin

.PHONY: bench demo docs test lint setup

demo: setup
	$(BIN)/twoarm demo .

test: setup
	$(BIN)/pytest --numprocesses=3 --dist=loadfile --no-loadscope-reorder

bench: setup
	$(BIN)/python -m benchmarks $(if $(REPO),--repo "$$REPO") $(ROWS)

docs: setup
	$(BIN)/python scripts/settings_reference.py

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

setup:
	@sh scripts/setup.sh
