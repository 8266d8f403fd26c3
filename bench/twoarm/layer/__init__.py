"""What counts as the instruction layer, and the tree that each arm starts from."""
