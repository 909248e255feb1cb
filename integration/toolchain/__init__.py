"""Real compilers and AMD's own readers, for the tests and the benchmarks."""
