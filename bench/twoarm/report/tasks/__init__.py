"""A page for each task, with the arms' work side by side. These pages hold private text.

Read `work` (what one trial left behind), `contrast` (what sets the arms apart) and `page` (which draws them).
"""
