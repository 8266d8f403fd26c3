package:
  npm: "@google/gemini-cli"
  release: 0.72.0
  program: node_modules/@google/gemini-cli/bundle/gemini.js
  needs_node: true
apis: [gemini]
efforts: [minimal, low, medium, high]
launch:
  # A project's sub-agents wait for a person's approval, so they are loaded as the user's own.
  command: [sh, -c, 'ln -sfn /workspace/.gemini/agents $job/.gemini/agents && exec "$$@"',
            sh, /opt/node/bin/node, /opt/agent/program, --output-format, stream-json, --approval-mode, yolo, --model, $model]
  variables:
    GOOGLE_GEMINI_BASE_URL: $url
    GEMINI_API_KEY: $key
    GEMINI_CLI_TRUST_WORKSPACE: "true"
    GEMINI_CLI_NO_RELAUNCH: "true"
    GEMINI_SANDBOX: "false"
    # The gateway waits out rate limits, and knows when a provider has stalled. This sets the wait for the body too.
    GEMINI_API_HEADERS_TIMEOUT_MS: "2000000000"
    # System settings would outrank the project's, but must belong to root. Excluded tools add up across files.
    GEMINI_CLI_HOME: $job
  files:
    .gemini/settings.json:
      security: {auth: {selectedType: gemini-api-key}}
      tools: {exclude: [google_web_search, web_fetch]}
      privacy: {usageStatisticsEnabled: false}
      telemetry: {enabled: false}
      general: {enableAutoUpdate: false, enableAutoUpdateNotification: false}
      agents:
        # Their own clocks would run on while the gateway waits.
        overrides:
          codebase_investigator: &untimed {runConfig: {maxTimeMinutes: 30000}}
          generalist: *untimed
          cli_help: *untimed
      modelConfigs:
        # Applied after a project's aliases and overrides.
        customOverrides: [{match: {model: $model}, modelConfig: &registered {model: $model}}]
with_one_model:
  files:
    .gemini/settings.json:
      modelConfigs:
        # Its own alias turns thinking off, which the Pro models refuse.
        customAliases: {edit-corrector: {extends: base, modelConfig: *registered}}
        customOverrides:
          # The loop check, the edit fixer, compaction and every other helper.
          - {match: {overrideScope: core}, modelConfig: *registered}
          # Sub-agents, which can be matched only by the model that they name.
          - {match: {model: pro}, modelConfig: *registered}
          - {match: {model: flash}, modelConfig: *registered}
          - {match: {model: flash-lite}, modelConfig: *registered}
          - {match: {model: auto}, modelConfig: *registered}
          - {match: {model: gemini-2.5-pro}, modelConfig: *registered}
          - {match: {model: gemini-2.5-flash}, modelConfig: *registered}
          - {match: {model: gemini-2.5-flash-lite}, modelConfig: *registered}
          - {match: {model: gemini-3-pro-preview}, modelConfig: *registered}
          - {match: {model: gemini-3-flash-preview}, modelConfig: *registered}
          - {match: {model: gemini-3.1-pro-preview}, modelConfig: *registered}
          - {match: {model: gemini-3.1-pro-preview-customtools}, modelConfig: *registered}
          - {match: {model: gemini-3.1-flash-lite}, modelConfig: *registered}
          - {match: {model: gemini-3.5-flash}, modelConfig: *registered}
          - {match: {model: gemini-3.5-flash-lite}, modelConfig: *registered}
          - {match: {model: gemini-3.8-flash}, modelConfig: *registered}
with_effort:
  files:
    .gemini/settings.json:
      modelConfigs:
        customOverrides:
          - match: {model: $model}
            modelConfig: {generateContentConfig: {thinkingConfig: {thinkingLevel: $EFFORT}}}
families:
  gemini:
    - models: gemini-2
      # As Google's own OpenAI-compatible endpoint reads an effort.
      budgets: {minimal: 1024, low: 1024, medium: 8192, high: 24576}
      with_effort:
        files:
          .gemini/settings.json:
            modelConfigs:
              customOverrides:
                - match: {model: $model}
                  modelConfig: {generateContentConfig: {thinkingConfig: {thinkingBudget: $budget}}}
