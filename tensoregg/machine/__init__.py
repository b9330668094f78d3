"""One description of the CPU, which the optimizer, the scheduler and the profiler share."""
