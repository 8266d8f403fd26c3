"""An agent's one way to a model: checks, forwards, meters and records each call."""
