"""Sends work to a dask.distributed cluster, whose workers share no files with the coordinator.

Read `coordinator`, which starts the work and answers its requests, then `worker`.
"""
