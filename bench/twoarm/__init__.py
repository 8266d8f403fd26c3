"""Pre-registered ablations of coding agents."""
