"""Sending unsure rows to an LLM, and learning from its answers."""
