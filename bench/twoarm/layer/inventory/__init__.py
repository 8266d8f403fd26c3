"""What a repository's layer holds and costs, at one commit or over time. It needs no study and no sandbox."""
