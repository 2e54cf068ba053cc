"""The vocabulary: which value gets which id. Chunks' dictionaries meet in `partitions`, which hold `rows`.

`count` finds each value's accesses, `limit` cuts tables to size, `score` applies one of the `policies`, `rank` sorts
all rows by `merit`, `remap` tells the chunks their ids, and `write` stores the result. `stored` reads it again, and
`extend` brings it back into partitions.
"""
