"""The bundled sample: a made-up repository, and a scripted agent to run on it.

`demo` lays out the study from the files in study/. `repository` builds the git history and the agent's playbook from
history.yaml. `agent` is copied into the study as a runner, and runs in the sandbox.
"""
