"""A model of documents: all entities and pairs of a sentence come from one pass over it."""
