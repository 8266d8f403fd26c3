"""Protocols: what users write, what it resolves to, and the lock that freezes it.

A protocol is written, loaded and frozen. Read the files in this order:

    schema      `Protocol`, as the user wrote it
    pins        what its words meant at the freeze
    experiment  `Experiment`: the protocol with its arms and tasks loaded. `Experiment.lock` makes the lock
    lock        `Lock`, which is all that the hash covers, and `lock_hash`
    frozen      `Frozen`: an experiment with its lock and hash, checked for drift

`files` says where these lie. `prompt`, `trees` and `power` give an arm's prompt, its starting tree, and a design's
power. `json_schemas` describes the YAML files to editors.
"""
