"""The command line: parse, call, print. Heavy imports load only in the commands that use them."""
