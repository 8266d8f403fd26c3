package:
  npm: "@openai/codex"
  release: 0.177.4
  program: node_modules/@openai/codex-linux-$cpu/vendor/$machine-unknown-linux-musl/bin/codex
apis: [openai]
efforts: [none, minimal, low, medium, high, xhigh, max]
launch:
  # The project is trusted, so that its hooks and MCP servers run. Options outrank its config.toml.
  # A project's defaults for sub-agents are overruled only where it has some, since Codex then starts none on a model
  # or an effort that is not in its own list.
  command: [sh, -c, 'grep -qs default_subagent_ .codex/config.toml && set -- "$$@"
                       $${SUB_AGENT_MODEL:+--config "agents.default_subagent_model=$$SUB_AGENT_MODEL"}
                       $${SUB_AGENT_EFFORT:+--config "agents.default_subagent_reasoning_effort=$$SUB_AGENT_EFFORT"};
                     exec "$$@"',
            sh, /opt/agent/program, exec, --json, --ephemeral, --model, $model,
            --dangerously-bypass-approvals-and-sandbox, --dangerously-bypass-hook-trust,
            --config, web_search="disabled", --config, model_provider="gateway"]
  variables: {CODEX_HOME: $job/codex, GATEWAY_KEY: $key}
  files:
    codex/config.toml: |
      check_for_update_on_startup = false
      analytics.enabled = false
      feedback.enabled = false
      features = {plugins = false, apps = false, unbounded_connection_retries = false}
      projects."/workspace".trust_level = "trusted"
      [model_providers.gateway]
      name = "gateway"
      base_url = "$url/v1"
      wire_api = "responses"
      env_key = "GATEWAY_KEY"
      # The gateway waits out rate limits, and knows when a provider has stalled.
      stream_idle_timeout_ms = 2000000000
with_one_model:
  command: [--config, features.multi_agent_v2.expose_spawn_agent_model_overrides=false]
  variables: {SUB_AGENT_MODEL: $model}
with_effort:
  command: [--config, model_reasoning_effort="$effort"]
  variables: {SUB_AGENT_EFFORT: $effort}
