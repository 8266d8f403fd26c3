# Gemini CLI on Google's Vertex AI. v1beta1 is the version that Google's own client uses.
# For one region, use https://REGION-aiplatform.googleapis.com and locations/REGION.
builtin: gemini-cli
upstream: https://aiplatform.googleapis.com/v1beta1/projects/my-project/locations/global
key_command: gcloud auth print-access-token
