"""report.html: one page that works offline."""

from ehrflow.report.page import render

__all__ = ["render"]
