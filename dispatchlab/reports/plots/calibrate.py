"""The figures of a calibration, which are those of its back-test."""

from dispatchlab.reports.plots.backtest import plot_areas, plot_breakdown

__all__ = ["plot_areas", "plot_breakdown"]
