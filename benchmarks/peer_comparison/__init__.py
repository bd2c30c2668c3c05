"""reachlab and its peers, each in its own process, in alternating rounds of one workload."""
