"""Tables and figures from the store alone: no torch, dataset or weights."""

from bmc.report.build import Report, build_report

__all__ = ["Report", "build_report"]
