"""The bundled sample: a made-up repository, and a small agent with a scripted model to run on it.

`demo` lays out the study from the files in study/. `repository` builds the git history from history.yaml, and
`playbook` the model's replies. `agent` is copied into the study as a runner, and runs in the sandbox.
"""
