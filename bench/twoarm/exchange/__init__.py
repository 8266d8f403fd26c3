"""Tasks and predictions in the formats of SWE-bench and Harbor.

`exports` and `imports` are the two commands. `portable` makes what both formats need.
"""
