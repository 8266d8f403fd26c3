"""What every other room uses. It knows nothing of studies.

errors         the three errors that users see, each with its exit status
storage        durable writes, digests, and `Record`, the base of all that is stored
settings_file  `Settings`, the base of all that users write, and its reader
files          files in memory, and their way to and from folders and archives
work           progress, threads and cancelling
cache          the cache, and this process's scratch folder
pages          what every HTML page shares
clock, text, release
"""
