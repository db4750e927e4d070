"""The `cmarl-opt` command. It reaches the library lazily, so `--help` loads no solver."""
