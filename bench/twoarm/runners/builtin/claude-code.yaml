package:
  npm: "@anthropic-ai/claude-code"
  release: 2.1.358
  program: node_modules/@anthropic-ai/claude-code-linux-$cpu/claude
apis: [anthropic]
efforts: [low, medium, high, xhigh, max]
launch:
  command: [/opt/agent/program, --print, --output-format, stream-json, --verbose, --model, $model,
            --dangerously-skip-permissions, --no-session-persistence, --settings, $job/settings.json,
            "--disallowedTools=WebSearch,WebFetch"]
  variables: &variables
    ANTHROPIC_BASE_URL: $url
    ANTHROPIC_API_KEY: $key
    CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1"
    # Sub-agents and background work would otherwise use models that are not registered.
    ANTHROPIC_DEFAULT_HAIKU_MODEL: $model
    ANTHROPIC_DEFAULT_SONNET_MODEL: $model
    ANTHROPIC_DEFAULT_OPUS_MODEL: $model
    ANTHROPIC_SMALL_FAST_MODEL: $model
    CLAUDE_CODE_SUBAGENT_MODEL: $model
    CLAUDE_CODE_USE_BEDROCK: "0"
    CLAUDE_CODE_USE_VERTEX: "0"
    CLAUDE_CODE_USE_FOUNDRY: "0"
  files:
    # A project's settings outrank the process's variables, and these outrank the project's.
    settings.json: {env: *variables}
with_effort:
  command: [--effort, $effort]
  files:
    settings.json: {env: {CLAUDE_CODE_EFFORT_LEVEL: $effort}}
