package:
  npm: opencode-ai
  release: 1.19.5
  program: node_modules/opencode-linux-$cpu/bin/opencode
  # Its tools for skills and for searching would try to download it.
  needs_ripgrep: true
apis: [openai, anthropic]
efforts: [none, minimal, low, medium, high, xhigh, max]
drops: [/opencode.json, /opencode.jsonc, /.opencode/]
launch:
  command: [sh, -c, 'PATH="$$PATH:/opt/ripgrep/bin" exec "$$@"',
            sh, /opt/agent/program, run, --format, json, --auto, --title, task, --model, gateway/$model]
  variables:
    OPENCODE_DISABLE_MODELS_FETCH: "1"
    OPENCODE_DISABLE_AUTOUPDATE: "1"
    OPENCODE_DISABLE_LSP_DOWNLOAD: "1"
    # Or it tries the npm registry for 70 seconds before it loads a plugin.
    npm_config_offline: "true"
    # Settings given this way outrank the project's.
    OPENCODE_CONFIG_CONTENT:
      autoupdate: false
      share: disabled
      snapshot: false
      model: gateway/$model
      small_model: gateway/$model
      enabled_providers: [gateway]
      disabled_providers: []
      permission: {webfetch: deny, websearch: deny}
      provider:
        gateway:
          npm: "@ai-sdk/openai-compatible"
          # The gateway waits out rate limits, and knows when a provider has stalled.
          options: {baseURL: $url/v1, apiKey: $key, timeout: false, headerTimeout: false, chunkTimeout: false}
          # It compacts only a model whose limits it is told.
          models: {$model: {id: $model, limit: {context: 200000, output: 32000}}}
with_one_model:
  variables:
    OPENCODE_CONFIG_CONTENT: {plugin: [file://$job/one-model.js]}
  files:
    # An agent or command that names no model gets its caller's.
    one-model.js: |
      export const OneModel = async () => ({
        config: async ({agent, command}) => [agent, command].flatMap(all => Object.values(all ?? {})).forEach(one => delete one.model),
      })
with_api:
  anthropic:
    variables:
      OPENCODE_CONFIG_CONTENT: {provider: {gateway: {npm: "@ai-sdk/anthropic"}}}
with_effort:
  variables:
    OPENCODE_CONFIG_CONTENT:
      provider: {gateway: {models: {$model: {options: {reasoningEffort: $effort}}}}}
families:
  openai:
    - models: gpt-4o
      launch:
        variables:
          OPENCODE_CONFIG_CONTENT:
            provider: {gateway: {models: {$model: {limit: {context: 128000, output: 16384}}}}}
    # OpenAI's reasoning models take tools only on Responses. Other servers may speak only Chat.
    - models: gpt-[5-9]|\bo[1-9]\b
      launch:
        variables:
          OPENCODE_CONFIG_CONTENT:
            provider:
              gateway:
                npm: "@ai-sdk/openai"
                models: {$model: {reasoning: true}}
    - models: gpt-5
      launch:
        variables:
          OPENCODE_CONFIG_CONTENT:
            provider: {gateway: {models: {$model: {limit: {context: 400000, input: 272000}}}}}
    - models: gpt-(5\.4(?!-mini|-nano)|5\.[5-9]|[6-9])
      launch:
        variables:
          OPENCODE_CONFIG_CONTENT:
            provider: {gateway: {models: {$model: {limit: {context: 1050000, input: 922000}}}}}
  anthropic:
    - models: .
      efforts: [low, medium, high, xhigh, max]
      with_effort:
        variables:
          OPENCODE_CONFIG_CONTENT:
            provider: {gateway: {models: {$model: {options: {effort: $effort, thinking: {type: adaptive}}}}}}
    - models: claude-[a-z]+-4[-.]5
      budgets: {low: 1024, medium: 8192, high: 24576}
      with_effort:
        variables:
          OPENCODE_CONFIG_CONTENT:
            provider: {gateway: {models: {$model: {options: {thinking: {type: enabled, budgetTokens: $budget}}}}}}
    - models: claude-[a-z]+-(4[-.][6-9]|[5-9])
      launch:
        variables:
          OPENCODE_CONFIG_CONTENT:
            provider: {gateway: {models: {$model: {limit: {context: 1000000}}}}}
