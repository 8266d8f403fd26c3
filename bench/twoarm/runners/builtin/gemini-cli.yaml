package:
  npm: "@google/gemini-cli"
  release: 0.72.0
  program: node_modules/@google/gemini-cli/bundle/gemini.js
  needs_node: true
apis: [gemini]
efforts: [minimal, low, medium, high]
launch:
  command: [/opt/node/bin/node, /opt/agent/program, --output-format, stream-json, --approval-mode, yolo, --model, $model]
  variables:
    GOOGLE_GEMINI_BASE_URL: $url
    GEMINI_API_KEY: $key
    GEMINI_CLI_TRUST_WORKSPACE: "true"
    GEMINI_CLI_NO_RELAUNCH: "true"
    GEMINI_SANDBOX: "false"
    # System settings would outrank the project's, but must belong to root. Excluded tools add up across files.
    GEMINI_CLI_HOME: $job
  files:
    .gemini/settings.json:
      security: {auth: {selectedType: gemini-api-key}}
      tools: {exclude: [google_web_search, web_fetch]}
      privacy: {usageStatisticsEnabled: false}
      telemetry: {enabled: false}
      general: {enableAutoUpdate: false, enableAutoUpdateNotification: false}
      modelConfigs:
        # Applied after a project's aliases and overrides.
        customOverrides: [{match: {model: $model}, modelConfig: {model: $model}}]
with_effort:
  files:
    .gemini/settings.json:
      modelConfigs:
        customOverrides:
          - match: {model: $model}
            modelConfig: {generateContentConfig: {thinkingConfig: {thinkingLevel: $EFFORT}}}
