"""What a repository's layer holds and costs, at one commit or over time. It needs no study and no sandbox.

Start at `measure`, which takes the inventory of one commit. It reads a `snapshot`, and asks `startup` what each agent
loads and `references` which cited paths are gone. `timeline` and `timeline_plot` follow the figures through history,
and `ratchet` holds them to a baseline. `proposals` turns the layer's rules into checks.
"""
