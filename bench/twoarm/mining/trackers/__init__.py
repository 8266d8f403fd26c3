"""Issues and pull requests, as `issues` defines them.

They come from `github`, which asks through `github_client`, or from a file that `exports` reads.
"""
