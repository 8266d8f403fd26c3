command: [sh, /runner/agent.sh]
files: agent
