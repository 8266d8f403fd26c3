"""Registering a protocol and holding it to its word: plan, pilot, freeze, amend, verify and the public bundle."""
