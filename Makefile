BIN := .venv/bin

.PHONY: bench check demo docs lint pictures quick setup studies test

demo: setup
	$(BIN)/twoarm demo .

# Everything that needs no sandbox, side by side.
check: setup
	@$(MAKE) --no-print-directory --jobs=2 --keep-going --old-file=setup lint quick

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# A worker more than two cores have, since the gateway's tests mostly wait.
quick: setup
	$(BIN)/pytest -q -m quick --numprocesses=3 --dist=worksteal

test: setup
	$(BIN)/pytest --numprocesses=3 --dist=loadfile --no-loadscope-reorder

bench: setup
	$(BIN)/python -m benchmarks $(if $(REPO),--repo "$$REPO") $(ROWS)

docs: setup
	$(BIN)/python scripts/settings_reference.py

pictures: setup
	$(BIN)/python scripts/pictures.py

studies: setup
	$(BIN)/python tests/support/studies.py

setup:
	@sh scripts/setup.sh
