"""From the numbers to what a reader sees: the terminal's verdict, report.md, report.html and the figures.

Read `parts` (what a report is made of), `content` (which puts one together) and `render` (which writes its files).
The first screen comes from `warnings`, `decision`, `plots`, `first_screen` and `next_step`, and `plain_text` fits it to
a terminal. `task_index` lists the tasks. The other files each make one kind of part, and all share `wording`.
"""
