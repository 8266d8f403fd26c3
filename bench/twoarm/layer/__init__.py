"""What counts as the instruction layer, and the tree that each arm starts from.

Read `paths`, which finds the layer in a tree, and `kinds`, which sorts its files. `arms` keeps, removes or replaces a
whole layer. `parts` changes less than that, with the sections that `markdown` finds and the neutral text of `sham`.
`inventory` measures a layer, for `twoarm layer`.
"""
