"""Shared rides whose plans stay open to change until each rider is picked up."""

from dispatchlab.policies.reoptimise.policy import Reoptimise

__all__ = ["Reoptimise"]
