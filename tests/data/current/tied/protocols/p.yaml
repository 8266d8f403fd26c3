arms:
  with:
    layer: keep
  without:
    layer: remove
control: without
hypothesis: "<script>x</script> [red]a[/red] [b](c) \e[2J"
runner: agent
