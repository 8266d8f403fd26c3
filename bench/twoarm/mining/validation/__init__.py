"""Runs a candidate's tests to show that it makes a sound task. Nothing here writes to the study.

`validator` sorts the fix's files, and `tries` builds its environment. `flips` then runs the tests before and after the
fix, and `fairness` makes them agree with the statement. It has the help of:

- `observed_failure`, for a statement that is too thin, which shows `excerpts` of the tests;
- `private_details`, for the names and words that only the reference could know;
- `reported_bug`, for which tests are about the bug, which takes back `fix_parts`;
- `written_tests`, for the tests' text.

`optional_steps` keeps the lint in a custom test command from deciding anything.
"""
