"""What a team does with mined tasks before it freezes them.

`verdicts` accepts or rejects one task. `page` writes the page on which a maintainer judges them all. That page hands
back the file of `choices`, and `apply` carries it out or takes it back. `drafts` has a model write statements:
`draft_prompt` asks it and reads its reply, and `draft_files` keeps both.
"""
