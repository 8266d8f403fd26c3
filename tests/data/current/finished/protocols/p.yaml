arms:
  with:
    layer:
      dir: SECRET-folder
  without:
    layer: remove
control: without
hypothesis: '<b>It</b>

  # [helps](x)'
prompt: SECRET-PROMPT
runner: agent
tasks:
- tfd9bf04cd0
