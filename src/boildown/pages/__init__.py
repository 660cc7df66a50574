"""Offline HTML pages and tables, made from saved results."""
