# Codex on Azure OpenAI's v1 API, with the resource's key. The protocol's `model` is the name of your deployment.
builtin: codex
upstream: https://my-resource.openai.azure.com/openai/v1
key_env: AZURE_OPENAI_API_KEY
key_header: api-key
