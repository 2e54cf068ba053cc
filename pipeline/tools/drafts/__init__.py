"""Draft schemas: the only place where anything is inferred from a log's values. A run reads what its schema says.

`peek` gets a log's first rows, as a run would find them. `columns` guesses what each column is, from the `shapes` of
its values, and `labels` which is the label. `draft` puts the guesses together.
"""
