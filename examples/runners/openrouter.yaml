# OpenCode on OpenRouter. `model` is an id such as qwen/qwen3-coder.
builtin: opencode
api: openai
upstream: https://openrouter.ai/api/v1
key_env: OPENROUTER_API_KEY
headers:
  X-Title: twoarm
