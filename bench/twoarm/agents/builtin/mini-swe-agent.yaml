package:
  pypi: mini-swe-agent
  release: 2.4.6
  program: bin/mini
apis: [openai, anthropic]
efforts: [none, minimal, low, medium, high, xhigh]
launch:
  # twoarm's limits take the place of its own. Its settings go by full path, or a project's mini.yaml would be read.
  # With -I, the project's PYTHONPATH and its kin reach only the commands that it runs.
  command: [sh, -c, 'exec /opt/agent/bin/python -I /opt/agent/program --task "$$(cat)"
                     --config /opt/agent/lib/*/*/minisweagent/config/mini.yaml "$$@"',
            sh, --model, $api/$model, --yolo, --exit-immediately, --cost-limit, "0", --output, $job/output.json,
            # The gateway waits out rate limits, and knows when a provider has stalled.
            --config, model.model_kwargs.timeout=2000000]
  variables:
    OPENAI_BASE_URL: $url/v1
    OPENAI_API_KEY: $key
    ANTHROPIC_BASE_URL: $url
    ANTHROPIC_API_KEY: $key
    MSWEA_CONFIGURED: "true"
    MSWEA_COST_TRACKING: ignore_errors
    MSWEA_MODEL_RETRY_STOP_AFTER_ATTEMPT: "3"
    LITELLM_LOCAL_MODEL_COST_MAP: "True"
with_effort:
  # Without the second, LiteLLM drops the setting for a model that it does not know.
  command: [--config, model.model_kwargs.reasoning_effort=$effort,
            --config, 'model.model_kwargs.allowed_openai_params=["reasoning_effort"]']
families:
  openai:
    # OpenAI's reasoning models take tools only on Responses. Other servers may speak only Chat.
    - models: gpt-[5-9]|\bo[1-9]\b
      launch:
        # Its own class for Responses sends back fields that the API refuses, so LiteLLM translates.
        command: [--model, openai/responses/$model]
  anthropic:
    - models: .
      efforts: [none, low, medium, high, xhigh]
      # LiteLLM puts the effort in the form that the model takes, and fails if there is none.
      with_effort:
        command: [--config, model.model_kwargs.reasoning_effort=$effort, --config, model.model_kwargs.drop_params=false]
