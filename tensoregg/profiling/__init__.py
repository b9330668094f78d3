"""Where a program's time goes: each kernel timed, beside what the machine could do."""

from tensoregg.profiling.report import KernelProfile, Profile
from tensoregg.profiling.roofline import Roofline

__all__ = ["KernelProfile", "Profile", "Roofline"]
