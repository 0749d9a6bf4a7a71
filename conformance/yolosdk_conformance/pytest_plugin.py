"""Conformance checks as pytest parameters."""
