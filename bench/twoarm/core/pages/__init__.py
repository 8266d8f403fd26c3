"""What every HTML page shares. A page is one file that loads nothing, and other people's text stays text in it.

Read `environment`, with the frame and the style in templates/, then its two filters: `folding` and `diff`.
"""
