# yaml-language-server: $$schema=../schemas/protocol.json
# What you will test, written before you run. `twoarm freeze ablation` locks it and prints its hash.
version: 1
hypothesis: The instruction layer raises the resolve rate.

runner: $runner  # codex, claude-code, gemini-cli, opencode, mini-swe-agent, or your own runners/NAME.yaml
model: $model  # its full id; a built-in runner needs one

# Differences are arm minus control.
control: without
arms:
  # keep | remove | {from: REV} | {dir: PATH}
  # $layer_advice
  with: {layer: $layer}
  without: {layer: remove}

# Every setting below is optional. The values shown are the defaults.
# tasks: null         # a list of ids; by default, all accepted tasks
# projects: null      # a list of names; by default, all of the study's
# merged_after: null  # such as 2026-01-31
# effort: null        # reasoning effort, such as high; by default, the runner's own
# prices: {}          # for a million tokens, such as {MODEL: {input: 3, cached: 0.3, output: 15}}
#                     # for long calls, add to a model `above: {200k: {input: 6, cached: 0.6, output: 22.5}}`
# checks: {}          # such as {changelog: {changed: CHANGELOG.md}}; `twoarm layer` proposes some
# repeats: 1
# seed: 0             # orders the trials
# alpha: 0.05
# margin: null        # 0.1 asks whether the arms lie within 10 points of each other
# primary: resolved   # or a check, or $other_outcomes
# no_worse: {}        # {resolved: 0.1} adopts an arm only if it is shown to lose less than 10 points
# population: similar_tasks  # these_tasks lets repeats stand in for more tasks, and claims nothing about others
# sequential: false   # true may stop early, at one of five looks; two arms and no margin
# plan: {effect: 0.1, discordance: 0.2, power: 0.8}  # what `twoarm plan ablation` computes power for
# retries: {attempts: 3, calls: null}  # after a fault; with no number of calls, a rate limit is waited out
# limits:
#   agent_seconds: 30m
#   test_seconds: 10m
#   memory: 4GB
#   cpus: null
#   tokens: null      # for one trial
#   spend: null       # for the whole run; needs prices
