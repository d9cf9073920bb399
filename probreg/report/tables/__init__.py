"""Summaries and scores as documents, and documents as text, Markdown, LaTeX and HTML."""
