"""Python environments: builds a task's dependencies, runs its tests and reads their report."""
