arms:
  with:
    layer: keep
  without:
    layer: remove
control: without
hypothesis: It helps.
runner: agent
