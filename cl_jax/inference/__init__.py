"""One engine from tokens to features, for experiments and the learner. It trains nothing."""
