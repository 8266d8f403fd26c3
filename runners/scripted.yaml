# A script that calls no model. `twoarm demo` writes its files.
version: 1
command: [python3, /runner/agent.py]
files: scripted
