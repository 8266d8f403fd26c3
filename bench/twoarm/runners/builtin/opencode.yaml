package:
  npm: opencode-ai
  release: 1.19.5
  program: node_modules/opencode-linux-$cpu/bin/opencode
apis: [openai, anthropic]
efforts: [none, minimal, low, medium, high, xhigh, max]
drops: [/opencode.json, /opencode.jsonc, /.opencode/]
launch:
  command: [/opt/agent/program, run, --format, json, --auto, --title, task, --model, gateway/$model]
  variables:
    OPENCODE_DISABLE_MODELS_FETCH: "1"
    OPENCODE_DISABLE_AUTOUPDATE: "1"
    OPENCODE_DISABLE_LSP_DOWNLOAD: "1"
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
          options: {baseURL: $url/v1, apiKey: $key}
          models: {$model: {id: $model}}
with_api:
  anthropic:
    variables:
      OPENCODE_CONFIG_CONTENT: {provider: {gateway: {npm: "@ai-sdk/anthropic"}}}
with_effort:
  variables:
    OPENCODE_CONFIG_CONTENT:
      provider: {gateway: {models: {$model: {options: {reasoningEffort: $effort, effort: $effort}}}}}
