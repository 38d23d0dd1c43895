"""Assemble the analyses' sections into pages, a methods text and a score summary."""
