# Claude Code behind a LiteLLM proxy, with a virtual key. `model` is a `model_name` from the proxy's settings.
builtin: claude-code
upstream: https://litellm.example.com
key_env: LITELLM_API_KEY
key_header: Authorization
headers:
  x-litellm-tags: twoarm,${TEAM}
