# Claude Code on Amazon Bedrock, with a Bedrock API key. `model` is an id such as anthropic.claude-sonnet-4-6.
builtin: claude-code
upstream: https://bedrock-mantle.us-east-1.api.aws/anthropic
key_env: AWS_BEARER_TOKEN_BEDROCK
key_header: Authorization
