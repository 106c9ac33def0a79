"""The neural ETA models. Only this package needs torch."""
