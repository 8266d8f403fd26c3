version: 1
hypothesis: The instruction layer raises the resolve rate.
runner: scripted
control: without
arms:
  with: {layer: keep}
  without: {layer: remove}
