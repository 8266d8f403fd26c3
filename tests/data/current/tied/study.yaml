folder: .
image: null
repository: gone
sandbox: auto
toolchain: python
validation:
  passes: 1
version: 1
