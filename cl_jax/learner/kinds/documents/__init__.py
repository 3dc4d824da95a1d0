"""Entities and relations, from annotated documents."""
