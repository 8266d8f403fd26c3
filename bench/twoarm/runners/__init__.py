"""Agent programs: how each is defined and started."""
