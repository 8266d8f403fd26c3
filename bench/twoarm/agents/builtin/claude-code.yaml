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
    ANTHROPIC_DEFAULT_FABLE_MODEL: $model
    ANTHROPIC_SMALL_FAST_MODEL: $model
    CLAUDE_CODE_SUBAGENT_MODEL: $model
    CLAUDE_CODE_USE_BEDROCK: "0"
    CLAUDE_CODE_USE_VERTEX: "0"
    CLAUDE_CODE_USE_FOUNDRY: "0"
    # The gateway waits out rate limits, and knows when a provider has stalled.
    API_TIMEOUT_MS: "2000000000"
    API_FORCE_IDLE_TIMEOUT: "0"
    CLAUDE_ENABLE_BYTE_WATCHDOG: "0"
    CLAUDE_ENABLE_STREAM_WATCHDOG: "0"
    CLAUDE_ASYNC_AGENT_STALL_TIMEOUT_MS: "2000000000"
    CLAUDE_CODE_PRINT_BG_WAIT_CEILING_MS: "2000000000"
  files:
    # A project's settings outrank the process's variables, and these outrank the project's.
    settings.json: {env: *variables}
with_one_model:
  # For a sub-agent, skill or command that names a model by its full id.
  files:
    settings.json: {availableModels: [$model], env: {CLAUDE_CODE_SUBAGENT_MODEL_FORCE: "1"}}
with_effort:
  command: [--effort, $effort]
  files:
    settings.json: {env: {CLAUDE_CODE_EFFORT_LEVEL: $effort}}
families:
  anthropic:
    # It would quietly send `high` for any other, and the lock would name an effort that was never used.
    - {models: 'claude-opus-4[-.]5', efforts: [low, medium, high]}
    - {models: 'claude-[a-z]+-4[-.]6', efforts: [low, medium, high, max]}
    - models: claude-(haiku|sonnet)-4[-.]5
      budgets: {low: 1024, medium: 8192, high: 24576}
      with_effort:
        files:
          settings.json: {env: {MAX_THINKING_TOKENS: "${budget}"}}
