"""From the numbers to what a reader sees: the terminal's verdict, report.md, report.html and the figures."""
