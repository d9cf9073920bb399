"""Text, tables, plots and HTML, made from plain data and never from a fit."""
