version: 1
hypothesis: The instruction layer raises the resolve rate.
runner: scripted
model: scripted
control: without
arms:
  with: {layer: keep}
  without: {layer: remove}
checks:
  real_test: {builtin: added_failing_test}
  changelog: {changed: CHANGELOG.md}
  ran_tests: {ran: 'pytest|make test'}
  opened_skill: {skill: fix-bug}
# Twelve tasks can show only an effect this large. The prices are made up.
plan: {effect: 0.6, discordance: 0.6}
prices:
  scripted: {input: 30, cached: 3, output: 150}
