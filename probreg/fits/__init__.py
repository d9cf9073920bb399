"""The fit objects that users hold. They join results to reports."""
