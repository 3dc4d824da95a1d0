"""From a record to the tokens that an encoder reads."""
