"""What tests and benchmarks share: live daemons and servers, loads, scenarios and drills."""
