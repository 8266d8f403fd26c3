"""An agent's one way to a model: checks, forwards, meters and records each call.

Follow a call from `server`. It arrives by `downstream`, is checked by `policy`, and each try at it is an `exchange`
with the `upstream`, signed with `credentials`. After an error or a silence, `failures` and `probes` say whose fault it
was. The `session` keeps the attempt's record, in which it tells `conversations` apart, and `usage` prices it.
`anthropic`, `openai` and `gemini` each describe their API as a `dialect`. A `scripted` model can take the upstream's
place.
"""
