"""The bundled sample: a made-up repository, and a scripted agent to run on it."""
