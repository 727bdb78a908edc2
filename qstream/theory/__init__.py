"""What a filter will do on an input like a given sample of it, without running the filter."""

from qstream.theory.predictions import misadjustment, safe_step, steady_state_msd, step_bound
from qstream.theory.transient import learning_curve

__all__ = ["learning_curve", "misadjustment", "safe_step", "steady_state_msd", "step_bound"]
