"""Speed targets, as ratios to peers in one run. See docs/evidence/benchmarks.md."""
