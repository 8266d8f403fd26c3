package:
  npm: "@openai/codex"
  release: 0.177.4
  program: node_modules/@openai/codex-linux-$cpu/vendor/$machine-unknown-linux-musl/bin/codex
apis: [openai]
efforts: [none, minimal, low, medium, high, xhigh, max]
launch:
  # The project is trusted, so that its hooks and MCP servers run. Options outrank its config.toml.
  command: [/opt/agent/program, exec, --json, --ephemeral, --model, $model,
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
  command: [--config, agents.default_subagent_model="$model",
            --config, features.multi_agent_v2.expose_spawn_agent_model_overrides=false]
with_effort:
  # Without the second, a sub-agent takes its model's default.
  command: [--config, model_reasoning_effort="$effort", --config, agents.default_subagent_reasoning_effort="$effort"]
