# A small agent whose model is a script. `twoarm demo` writes its files.
version: 1
command: [python3, /runner/agent.py]
files: scripted
api: openai
replies: playbook.json
