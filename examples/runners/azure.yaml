# Codex on Azure OpenAI, with a Microsoft Entra token. The protocol's `model` is the name of your deployment.
builtin: codex
upstream: https://my-resource.openai.azure.com/openai
query:
  api-version: 2025-04-01-preview
key_command: az account get-access-token --resource https://cognitiveservices.azure.com --query accessToken --output tsv
