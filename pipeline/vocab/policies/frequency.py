"""The most used rows are hot. That needs no score, since rows of equal score go by falling count."""

from hotset.pipeline.vocab.policies import Policy

POLICY = Policy()
