"""Go. Read `toolchain` first. It gets Go itself from `releases`, and the rest from `modules` and `build_caches`."""
