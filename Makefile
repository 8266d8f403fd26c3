BIN := .venv/bin

.PHONY: demo test lint setup

demo: setup
	$(BIN)/twoarm demo .

test: setup
	$(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=loadfile

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

setup:
	@sh scripts/setup.sh
