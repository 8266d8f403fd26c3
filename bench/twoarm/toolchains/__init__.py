"""Per toolchain: builds the dependencies of a task, runs its tests and reads their report."""
