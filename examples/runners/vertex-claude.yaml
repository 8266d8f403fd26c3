# Claude Code on Google's Vertex AI. `model` is an id such as claude-sonnet-4-5@20250929.
# For one region, use https://REGION-aiplatform.googleapis.com and locations/REGION.
builtin: claude-code
upstream: https://aiplatform.googleapis.com/v1/projects/my-project/locations/global
key_command: gcloud auth print-access-token
