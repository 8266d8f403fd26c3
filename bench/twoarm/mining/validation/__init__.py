"""Runs a candidate's tests to show that it makes a sound task. Nothing here writes to the study.

`validator` sorts the fix's files, and `tries` builds its environment. `flips` then runs the tests before and after the
fix, and asks `private_details` whether they are fair and `reported_bug` whether they are about the bug.
"""
