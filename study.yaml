# The sample study. `twoarm demo` generates its repository.
version: 1
repository: sample-repository
sandbox: auto
