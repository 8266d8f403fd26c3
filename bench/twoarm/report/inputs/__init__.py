"""Reads results that twoarm did not produce, for `analyze`.

`sheet` reads a CSV file and `swebench` reads JSON. Both give `results`, which become a table of trials.
"""
