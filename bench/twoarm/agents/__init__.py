"""Agent programs: how each is defined, installed and started, its way to a model, and what its calls show."""
